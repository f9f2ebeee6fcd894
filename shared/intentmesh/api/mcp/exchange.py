"""One `tools/call` over HTTP: the messages that precede its result, and how the client cancels it.

The response is plain JSON, unless something must go out first or the call takes long. It then
becomes an event stream, which has keep-alives.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import cached_property
from typing import Any

from starlette.responses import Response

from intentmesh.api import sse
from intentmesh.api.endpoint import ApiRequest, respond
from intentmesh.api.mcp.client import McpClientInfo, meta_of
from intentmesh.components.mailbox import Mailbox
from intentmesh.ports.alarm import Alarm
from intentmesh.protocols.jsonrpc import RpcRequest
from intentmesh_core.model import limits

Message = dict[str, Any]
_CLOCK_SKEW_S = 0.05  # between the instance that runs a call and the one that notes its cancel
_BRIEF_S = 0.05  # a call is watched for a cancel or a closed connection only once it is this old


def mailbox_of(request: ApiRequest, session: str) -> Mailbox:
    return request.mesh.mailbox(request.caller.id, session)


def cancel_note(id: object) -> str:
    return f"cancel {id!r}"


class McpExchange:
    def __init__(self, request: ApiRequest, rpc: RpcRequest, client: McpClientInfo) -> None:
        self.request, self.rpc, self.client = request, rpc, client
        self.meta = meta_of(rpc)
        # Behind a gateway that buffers, nothing reaches the client before the call ends.
        is_buffered = "intentmesh.buffered" in request.http.scope
        self.can_stream = sse.wants_events(request.headers) and not is_buffered
        self.cancel_requested = False  # as opposed to a connection that merely closed
        self._outbox: asyncio.Queue[Message] = asyncio.Queue(1)
        self._news = Alarm(request.mesh.clock)  # rings when there is something for the client
        self._tasks: list[asyncio.Task[Any]] = []

    @cached_property
    def mailbox(self) -> Mailbox | None:
        session = self.client.session
        return mailbox_of(self.request, session) if session else None

    async def send(self, method: str, params: dict[str, Any], id: str | None = None) -> None:
        """Send a notification, or with `id` a request. It waits while the client is behind."""
        named = {} if id is None else {"id": id}
        self._news.ring()
        await self._outbox.put({"jsonrpc": "2.0", **named, "method": method, "params": params})

    async def respond(self, work: Callable[[], Coroutine[Any, Any, Message]]) -> Response:
        """Run `work`, which returns the JSON-RPC response. It is cancelled if the client leaves."""
        if not (self.can_stream or self.mailbox):
            return respond(await work())
        began_at = self.request.mesh.clock.now()
        working = self._start(work())
        working.add_done_callback(self._news.ring)
        streaming = False
        try:
            await self._news.wait(began_at + _BRIEF_S)
            if working.done() and not working.cancelled() and self._outbox.empty():
                return respond(working.result())
            if self.mailbox:
                watching = self._start(self._watch_for_cancel(self.mailbox, working, began_at))
                working.add_done_callback(lambda _: watching.cancel())
            if not self.can_stream:
                await asyncio.wait([working])
            else:
                first, hung_up = self._start(self._outbox.get()), self._start(self._hang_up())
                await asyncio.wait(
                    (working, first, hung_up),
                    timeout=sse.KEEP_ALIVE_S,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                left = not hung_up.cancel()
                streaming = not left and (first.done() or not working.done())
                if streaming:
                    return sse.EventStream(self._frames(working, first))
            if working.done() and not working.cancelled():
                return respond(working.result())
            # A cancelled request gets no JSON-RPC response, so its stream is empty.
            return Response(media_type="text/event-stream")
        finally:
            if not streaming:
                self._end()

    async def _frames(
        self, working: asyncio.Task[Message], following: asyncio.Task[Message]
    ) -> AsyncGenerator[bytes, None]:
        try:
            while True:
                await asyncio.wait((working, following), return_when=asyncio.FIRST_COMPLETED)
                if not following.done() and self._outbox.empty():
                    break
                yield sse.frame(await following, event="message")
                following = asyncio.create_task(self._outbox.get())
            if not working.cancelled():
                yield sse.frame(working.result(), event="message")
        finally:
            following.cancel()
            self._end()

    async def _hang_up(self) -> None:
        while (await self.request.http.receive())["type"] != "http.disconnect":
            pass

    async def _watch_for_cancel(
        self, mailbox: Mailbox, working: asyncio.Task[Message], began_at: float
    ) -> None:
        # Ignore an older note, which was for an earlier call by a client that reuses its ids.
        since = began_at - _CLOCK_SKEW_S
        if await mailbox.wait(cancel_note(self.rpc.id), since=since, for_s=limits.TIMEOUT_S):
            self.cancel_requested = True
            working.cancel()

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    def _end(self) -> None:
        for task in self._tasks:
            task.cancel()
