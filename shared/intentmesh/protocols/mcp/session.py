"""One session with an MCP server: its revision, its requests, and the server's own messages."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Observer
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.jsonrpc import NotAResponse, RpcError, read_response
from intentmesh.protocols.mcp import wire
from intentmesh.protocols.mcp.link import FAILURES, Link, Message, RequestScope
from intentmesh.protocols.mcp.tools import as_object, as_text
from intentmesh.protocols.peer_http import DISCOVERY_TIMEOUT_S
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh.protocols.peer_response import scrub
from intentmesh_core.catalogue.cards import OWN_SKILLS
from intentmesh_core.catalogue.commands import NO_ANSWER
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import write_json

MAX_PAGES = 200
LIST_BYTES = 10 * limits.MIB  # of all its pages; the list stays in memory, with every schema
QUESTION_BYTES = 256 * 1024
MAX_QUESTIONS = 100  # that one session may have open
MAX_REPLIES = 100  # to the server's own requests, on their way at one time
RELISTEN_S = 5.0
ELICIT = "elicitation/create"
QUESTION_TOO_LARGE = f"The question is larger than the limit of {QUESTION_BYTES // 1024} KiB."
CAPABILITIES: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}}

_META = {
    wire.VERSION_KEY: wire.STATELESS,
    wire.CAPABILITIES_KEY: CAPABILITIES,
    wire.CLIENT_KEY: wire.implementation(),
    "io.modelcontextprotocol/logLevel": "info",
}
_NO_HEADERS: Mapping[str, str] = {}
_ids = itertools.count(1)


class Request:
    """A request that has been sent, and the questions that the server has asked during it."""

    response: asyncio.Future[Any]

    def __init__(self, observer: Observer | None) -> None:
        self.id = next(_ids)
        self.owner = ""
        self.observer = observer  # only a tool's call has one
        self.questions: dict[str, Message] = {}  # by id, as text
        self.changed = asyncio.Event()  # it has ended, or has a new question
        self._output: tuple[Observer, PeerOutput] | None = None

    def report(self, text: str, fraction: float | None, secrets: tuple[str, ...]) -> None:
        """Pass on a report of progress. A credential may be split across several."""
        if not (observer := self.observer):
            return
        if not text:
            observer.progress(None, fraction)
            return
        if not self._output or self._output[0] is not observer:  # each attempt has its own
            self._output = observer, PeerOutput(observer, secrets)
        self._output[1].watch_for(secrets)
        self._output[1].progress(scrub(text, secrets), fraction)

    def result(self) -> Any:
        """The result, once the response has come. Raises one of `FAILURES`."""
        if self.response.cancelled():
            raise HttpFailure("lost", "The mesh closed the session.")
        data = self.response.result()
        if isinstance(data, dict) and data.get("id") == str(self.id):
            data = data | {"id": self.id}
        try:
            return read_response(data, self.id)
        except NotAResponse as error:
            raise HttpFailure("malformed", str(error)) from None

    def abandon(self) -> None:
        if not self.response.cancel() and not self.response.cancelled():
            self.response.exception()  # so that asyncio does not log it as unnoticed


class Session:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.revision = wire.STATELESS
        self.server_name = ""
        self.announces_changes = False
        self.calls: dict[str, Request] = {}  # the tool calls under way, by id, as text
        self.on_tools_changed: Callable[[], None] = lambda: None
        self._replies = 0
        link.receiver = self._receive

    @property
    def is_stateless(self) -> bool:
        return self.revision == wire.STATELESS

    @property
    def headers(self) -> dict[str, str]:
        return {"MCP-Protocol-Version": self.revision}

    def send(
        self,
        context: RequestScope,
        method: str,
        params: dict[str, Any],
        timeout_s: float,
        headers: Mapping[str, str] = _NO_HEADERS,
        observer: Observer | None = None,
    ) -> Request:
        request = Request(observer)
        meta = params.get("_meta", {}) | ({"progressToken": request.id} if observer else {})
        if method != "initialize":
            headers = {**self.headers, **headers}
            if self.is_stateless:
                meta, headers = meta | _META, {**headers, "Mcp-Method": method}
        params = params | {"_meta": meta} if meta else params
        message = {"jsonrpc": "2.0", "id": request.id, "method": method, "params": params}
        receiver = partial(self._receive, during=request if observer else None)
        request.response = self.link.request(message, context, headers, timeout_s, receiver)
        if observer:
            self.calls[str(request.id)] = request

        def ended(_: object) -> None:
            self.calls.pop(str(request.id), None)
            request.changed.set()

        request.response.add_done_callback(ended)
        return request

    async def ask(
        self,
        context: RequestScope,
        method: str,
        params: dict[str, Any],
        timeout_s: float = DISCOVERY_TIMEOUT_S,
    ) -> Any:
        """Call a method and return its result. Raises one of `FAILURES`."""
        request = self.send(context, method, params, timeout_s)
        try:
            # The link's own limit comes first, since it knows whether the request was sent.
            await asyncio.wait([request.response], timeout=timeout_s + 0.1)
            if not request.response.done():
                raise HttpFailure("timeout", f"{NO_ANSWER} {timeout_s:.3g} s.")
            return request.result()
        finally:
            request.abandon()

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        await self.link.post({"jsonrpc": "2.0", "method": method, "params": params}, self.headers)

    async def respond(self, id: jsonrpc.RequestId, result: Any) -> None:
        await self.link.post(jsonrpc.result_response(id, result), self.headers)

    async def cancel(self, request: Request, reason: str) -> None:
        """Stop a request. In the stateless revision over HTTP, closing its connection does that."""
        running = not request.response.done()
        request.abandon()
        if running and not (self.is_stateless and self.link.is_streamable_http):
            with suppress(*FAILURES):
                notice = {"requestId": request.id, "reason": reason}
                await self.notify("notifications/cancelled", notice)
                for question in request.questions.values():
                    await self.respond(question["id"], {"action": "cancel"})

    async def list_tools(self, context: RequestScope) -> list[Message]:
        tools: dict[str, Message] = {}
        cursor: Any = None
        size = 0
        for _ in range(MAX_PAGES):
            # An empty cursor is a cursor, but older servers end a list with one. Asked for that
            # page, they refuse or give the first one again.
            try:
                params = {} if cursor is None else {"cursor": cursor}
                page = as_object(await self.ask(context, "tools/list", params))
            except RpcError:
                if cursor != "":
                    raise
                break
            if not isinstance(page.get("tools"), list):
                raise HttpFailure("malformed", "The result of tools/list has no list of `tools`.")
            if (size := size + len(write_json(page["tools"]))) > LIST_BYTES:
                limit = f"the limit of {LIST_BYTES // limits.MIB} MiB"
                raise HttpFailure("too_large", f"The list of tools is larger than {limit}.")
            known = len(tools)
            for tool in page["tools"]:
                if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                    tools.setdefault(tool["name"], tool)
            repeats = cursor == "" and len(tools) == known
            cursor = page.get("nextCursor")
            if repeats or not (cursor or cursor == "") or len(tools) > OWN_SKILLS:
                break
        else:
            message = f"The list of tools did not end within {MAX_PAGES} pages."
            raise HttpFailure("malformed", message)
        return list(tools.values())[: OWN_SKILLS + 1]  # one too many is enough to refuse the list

    async def listen(self) -> None:
        """Begin to take the server's own messages, such as the notice that its tools changed."""
        if not self.is_stateless:
            await self.link.listen(self.headers)
        elif self.announces_changes:
            self.link.spawn(self._subscribe())

    async def _subscribe(self) -> None:
        wanted = {"notifications": {"toolsListChanged": True}}
        while not self.link.ended:
            try:
                await self.ask(self.link.context, "subscriptions/listen", wanted, limits.DAY_S)
            except FAILURES as error:
                if not isinstance(error, HttpFailure) or error.outcome == "malformed":
                    return
            await asyncio.sleep(RELISTEN_S)

    def _receive(self, message: Message, during: Request | None = None) -> None:
        method, params = message["method"], as_object(message.get("params"))
        if message.get("id") is not None:
            self._take_request(message, during)
        elif method == "notifications/progress":
            if call := self.calls.get(str(params.get("progressToken"))):
                call.report(as_text(params.get("message")), _fraction(params), self.link.secrets)
        elif method == "notifications/message":
            call = during or (next(iter(self.calls.values())) if len(self.calls) == 1 else None)
            if call and params.get("level") != "debug":
                data = params.get("data")
                text = data if isinstance(data, str) else write_json(data).decode()
                call.report(text, None, self.link.secrets)
        elif method == "notifications/tools/list_changed":
            self.on_tools_changed()
        elif method == "notifications/cancelled":  # the server has withdrawn a question
            for call in self.calls.values():
                call.questions.pop(str(params.get("requestId")), None)

    def _take_request(self, message: Message, during: Request | None) -> None:
        id, method = message["id"], message["method"]
        if method == "ping":
            reply = jsonrpc.result_response(id, {})
        elif method != ELICIT:
            error = RpcError(jsonrpc.METHOD_NOT_FOUND, "This client does not have that method.")
            reply = jsonrpc.error_response(id, error)
        elif len(write_json(message)) > QUESTION_BYTES:
            error = RpcError(jsonrpc.INVALID_PARAMS, QUESTION_TOO_LARGE)
            reply = jsonrpc.error_response(id, error)
        elif call := self._call_that_asks(during):
            call.questions[str(id)] = message
            call.changed.set()
            return
        else:
            error = RpcError(jsonrpc.INVALID_REQUEST, "No one caller can be asked this now.")
            reply = jsonrpc.error_response(id, error)
        if self._replies < MAX_REPLIES:
            self._replies += 1
            self.link.spawn(self._reply(reply))

    async def _reply(self, reply: Message) -> None:
        with suppress(*FAILURES):
            await self.link.post(reply, self.headers)
        self._replies -= 1

    def _call_that_asks(self, during: Request | None) -> Request | None:
        """Find the call that a question belongs to.

        Outside a call's own HTTP stream, a question does not name its call. It then goes to the
        newest one that has no question yet. It goes to none if the calls have several owners.
        """
        calls = list(self.calls.values())
        if sum(len(call.questions) for call in calls) >= MAX_QUESTIONS:
            return None
        if during:
            return during
        if len({call.owner for call in calls}) != 1:
            return None
        return min(reversed(calls), key=lambda call: len(call.questions))

    async def close(self) -> None:
        await self.link.close(self.headers)


def _fraction(params: Message) -> float | None:
    done, total = params.get("progress"), params.get("total")
    if isinstance(done, int | float) and isinstance(total, int | float) and total > 0:
        return min(max(done, 0), total) / total
    return None
