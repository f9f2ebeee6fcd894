"""One request from the mesh to an agent: runs the skill, and sends its events and its answer."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from intentmesh.sdk.context import Context
from intentmesh.sdk.serving.runner import AgentResponse, Runner, error_response
from intentmesh_core.model.decimals import write_json

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

KEEP_ALIVE_S = 10.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


async def send_json(send: Send, response: AgentResponse) -> None:
    body = response.json()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": response.http, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class AgentExchange:
    """The response is plain JSON unless there is something to send before the skill ends."""

    def __init__(self, context: Context, *, takes_events: bool) -> None:
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._frames: deque[bytes] = deque()
        self._changed = asyncio.Event()  # there are frames to send, or the skill has ended
        self._running: asyncio.Task[AgentResponse] | None = None
        if takes_events:
            context.send_event = self._add_event

    def interrupt(self) -> None:
        """Raise `CancelledError` in the skill, since its caller has cancelled the delegation."""
        self._context.cancelled = True
        if self._running:
            self._running.cancel()

    async def serve(
        self, runner: Runner, receive: Receive, send: Send, *, interruptible: bool
    ) -> None:
        running = self._running = asyncio.create_task(runner.run(self._context))
        running.add_done_callback(lambda _: self._changed.set())
        watching = asyncio.create_task(self._watch_for_hang_up(receive))
        try:
            if interruptible and self._context.send_event:
                await asyncio.sleep(0)  # once it waits, the mesh must learn that it can cancel it
            else:
                await self._changed.wait()
            if running.done() and not self._frames:
                await send_json(send, _response(running))
            else:
                await self._stream(running, send, interruptible=interruptible)
        except OSError:  # some servers raise it after a hang-up, which must not end the skill
            self._context.cancelled, self._context.send_event = True, None
            await asyncio.wait([running])
        finally:
            self._context.send_event = None
            watching.cancel()
            running.cancel()

    async def _stream(
        self, running: asyncio.Task[AgentResponse], send: Send, *, interruptible: bool
    ) -> None:
        headers = _STREAM_HEADERS + [(b"x-cancel", b"DELETE")] * interruptible
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while not running.done():
            self._changed.clear()
            body = self._take_frames() or b": keep-alive\n\n"
            await send({"type": "http.response.body", "body": body, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(KEEP_ALIVE_S):
                    await self._changed.wait()
        response = _response(running)
        if response.http >= 500:
            response.fields["http"] = response.http
        answer = b"event: answer\ndata: %b\n\n" % response.json()
        await send({"type": "http.response.body", "body": self._take_frames() + answer})

    def _add_event(self, name: str, data: dict[str, Any]) -> None:
        as_json = write_json(data, inf_nan_mode="null")
        self._frames.append(b"event: %b\ndata: %b\n\n" % (name.encode(), as_json))
        self._loop.call_soon_threadsafe(self._changed.set)

    def _take_frames(self) -> bytes:
        return b"".join([self._frames.popleft() for _ in range(len(self._frames))])

    async def _watch_for_hang_up(self, receive: Receive) -> None:
        """A hang-up interrupts nothing, since a mesh that died must not leave work half done."""
        if (await receive())["type"] == "http.disconnect":
            self._context.cancelled = True


def _response(running: asyncio.Task[AgentResponse]) -> AgentResponse:
    return error_response(200, "It was cancelled.") if running.cancelled() else running.result()
