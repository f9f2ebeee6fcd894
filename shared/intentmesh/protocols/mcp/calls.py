"""One call of a tool, from its request to its result, through any questions on the way.

A server asks in one of two ways. In the stateless revision it ends the request, and the mesh sends
it again with the answer; what that needs is stored with the question, so any instance can do it. In
the earlier revisions the request stays open, so this instance holds it until the answer comes.
"""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports.runtime import Clock
from intentmesh.ports.transport import STOP_S, Call, Observer, Reply
from intentmesh.protocols.mcp import wire
from intentmesh.protocols.mcp.link import FAILURES, BadStatus, RequestScope, SessionExpired
from intentmesh.protocols.mcp.questions import InputRequests, question, responses_in
from intentmesh.protocols.mcp.results import reply_to
from intentmesh.protocols.mcp.session import (
    ELICIT,
    QUESTION_BYTES,
    QUESTION_TOO_LARGE,
    Request,
    Session,
)
from intentmesh.protocols.mcp.tools import Tool, as_object
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import load_json, write_json
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.tracing import TRACE_HEADERS

QUESTION_S = 600.0  # how long an instance holds a call for its answer
STORED_BYTES = 64 * 1024  # a larger question is held too, as it would not fit in a record
# Past either of these, the call that has been held longest is cancelled.
MAX_HELD = 1_000
HELD_BYTES = 64 * limits.MIB  # of their arguments and questions
MAX_ROUNDS = 100  # of a server that asks only to be called again
ROUND_WAITS_S = (0.05, 0.1, 0.2, 0.25)

_HELD = "held:"


@dataclass(frozen=True, slots=True)
class Asked:
    """A call that has asked a question."""

    name: str  # the tool's
    requests: InputRequests
    params: dict[str, Any] | None = None  # to send again, or else:
    open_call: tuple[Session, Request] | None = None
    size: int = 0  # of what it keeps in memory, as JSON


def owner_of(call: Call) -> str:
    """Whom a call is for: its caller, and the user whose token that caller sent."""
    return f"{call.envelope.sender} {call.user}"


class Questions:
    """Gives each question an id, by which its answer finds the call."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._held: dict[str, tuple[Asked, Callable[[], None]]] = {}
        self._held_bytes = 0

    def ask(self, asked: Asked) -> Reply:
        if asked.params is not None:
            stored = write_json([asked.name, asked.requests, asked.params])
            if len(stored) <= STORED_BYTES:
                return question(asked.requests, stored.decode())
            asked = replace(asked, size=len(stored))
        self._held_bytes += asked.size
        while self._held and (len(self._held) >= MAX_HELD or self._held_bytes > HELD_BYTES):
            self._expire(next(iter(self._held)))
        id = _HELD + secrets.token_hex(12)
        self._held[id] = asked, self._clock.later(QUESTION_S, lambda: self._expire(id))
        return question(asked.requests, id)

    def find(self, id: str) -> Asked:
        """Raises `HttpFailure` if the question cannot be answered here."""
        if id.startswith(_HELD):
            asked = self._held[id][0] if id in self._held else None
        else:
            asked = Asked(*load_json(id.encode()))
        if asked is None:
            raise HttpFailure(
                "error",
                "The tool no longer waits for this answer. Its question was answered, is over "
                f"{QUESTION_S / 60:g} minutes old, made room for newer ones, or is held by "
                "another mesh instance.",
            )
        return asked

    def release(self, id: str) -> None:
        if held := self._held.pop(id, None):
            self._held_bytes -= held[0].size
            held[1]()

    def _expire(self, id: str) -> None:
        asked, _ = self._held[id]
        self.release(id)
        if asked.open_call:
            session, request = asked.open_call
            session.link.spawn(session.cancel(request, "No answer came."))


class ToolCall:
    """One attempt's part in a call. Its methods raise one of `FAILURES`."""

    def __init__(self, call: Call, questions: Questions, clock: Clock, deadline: float) -> None:
        self._call, self._questions = call, questions
        self._clock, self._deadline = clock, deadline
        self.name = call.envelope.intent or ""
        self.context = RequestScope(call.peer, call.catalogue, call.envelope)
        self._answers: Asked | None = None
        if call.details.task_id:
            asked = questions.find(call.details.task_id)
            if asked.name == self.name:  # a follow-up may also turn to another tool
                self._answers = asked
                self._responses = responses_in(call.envelope, asked.requests)

    @property
    def open_call(self) -> tuple[Session, Request] | None:
        """The request that waits for this attempt's answer, if there is one."""
        return self._answers.open_call if self._answers else None

    async def answer(self, session: Session, request: Request, tool: Tool) -> Reply:
        """Give the answer to a request that is still open, and wait for its result."""
        self._questions.release(self._call.details.task_id or "")
        request.observer = self._call.observer
        result = await self._wait(session, request, self._responses)
        return self._reply(session, request, tool, result)

    async def run(self, session: Session, tool: Tool) -> Reply:
        if self._answers and self._answers.params:
            params = self._answers.params | {"inputResponses": self._responses}
        else:
            params = {"name": self.name, "arguments": tool.arguments(self._call.envelope)}
        for round in range(MAX_ROUNDS):
            request = self._send(session, tool, params)
            try:
                result = await self._wait(session, request, {})
            except FAILURES as error:
                raise _after_an_earlier_round(error) if round else error from None
            if result is None or result.get("resultType") != "input_required":
                return self._reply(session, request, tool, result)
            params = {"name": self.name, "arguments": params["arguments"]}
            if (state := result.get("requestState")) is not None:
                params["requestState"] = state
            if requests := as_object(result.get("inputRequests")):
                return self._ask_later(requests, params)
            if state is None:
                raise HttpFailure("malformed", "The tool asked for input, and named none.")
            await self._clock.sleep(ROUND_WAITS_S[min(round, len(ROUND_WAITS_S) - 1)])
            if self._clock.now() >= self._deadline:
                raise self._timed_out()
        raise HttpFailure("lost", f"The tool had not ended after {MAX_ROUNDS} rounds.")

    def _send(self, session: Session, tool: Tool, params: dict[str, Any]) -> Request:
        headers = self._call.headers
        trace = {name: headers[name] for name in TRACE_HEADERS if name in headers}
        # A request that can be held for an answer may outlast this attempt, whose limit `_wait`
        # enforces.
        timeout_s: float = limits.TIMEOUT_S
        if session.is_stateless and session.link.is_streamable_http:
            name = wire.header_value(self.name)
            headers = {**headers, "Mcp-Name": name, **tool.headers(params["arguments"])}
            timeout_s = self._deadline - self._clock.now()
        params = params | {"_meta": trace}
        observer = self._call.observer
        request = session.send(self.context, "tools/call", params, timeout_s, headers, observer)
        request.owner = owner_of(self._call)
        return request

    async def _wait(
        self, session: Session, request: Request, responses: dict[str, Any]
    ) -> dict[str, Any] | None:
        """Send `responses`, and wait for the result. None means that the tool has a question."""
        try:
            async with asyncio.timeout(self._deadline - self._clock.now()):
                for key, response in responses.items():
                    asked = request.questions.pop(key, None)
                    if asked and not request.response.done():
                        await self._respond(session, request, asked["id"], response)
                while not (request.response.done() or request.questions):
                    request.changed.clear()
                    await request.changed.wait()
        except TimeoutError:
            if not request.response.done():
                session.link.spawn(session.cancel(request, "Its time is up."))
                raise self._timed_out() from None
        except asyncio.CancelledError:
            if not self._call.observer.stopping:
                request.abandon()
                raise
            if not request.response.done():
                notice = session.link.spawn(session.cancel(request, "The caller cancelled it."))
                await asyncio.wait([notice], timeout=STOP_S)
                raise
        return as_object(request.result()) if request.response.done() else None

    async def _respond(self, session: Session, request: Request, id: Any, response: Any) -> None:
        try:
            await session.respond(id, response)
        except FAILURES as error:
            request.abandon()
            raise _after_an_earlier_round(error) from None

    def _reply(
        self, session: Session, request: Request, tool: Tool, result: dict[str, Any] | None
    ) -> Reply:
        if result is not None:
            schema = self._call.envelope.response_schema
            return reply_to(result, tool, schema, session.link.secrets)
        request.observer = Observer()
        requests = {
            key: {"method": ELICIT, "params": as_object(message.get("params"))}
            for key, message in request.questions.items()
        }
        envelope, size = self._call.envelope, self._answers.size if self._answers else 0
        size += len(write_json([requests, envelope.text, envelope.payload_to_write]))
        return self._questions.ask(Asked(self.name, requests, None, (session, request), size))

    def _ask_later(self, requests: dict[str, Any], params: dict[str, Any]) -> Reply:
        if any(as_object(request).get("method") != ELICIT for request in requests.values()):
            message = "The tool needs sampling or roots from its client, which the mesh lacks."
            return Reply("error", message=message)
        if len(write_json(requests)) > QUESTION_BYTES:
            return Reply("error", message=QUESTION_TOO_LARGE)
        return self._questions.ask(Asked(self.name, requests, params))

    def _timed_out(self) -> HttpFailure:
        return HttpFailure("timeout", f"No whole reply came within {self._call.timeout_s:.3g} s.")


def _after_an_earlier_round(error: Exception) -> Exception:
    """Turn a failure to send into a loss, since the tool has begun and must not begin again."""
    failure = error.reply if isinstance(error, BadStatus) else error
    if isinstance(failure, Reply | HttpFailure) and (
        isinstance(error, SessionExpired) or not OUTCOME_TRAITS[failure.outcome].started
    ):
        return HttpFailure("lost", failure.message)
    return error
