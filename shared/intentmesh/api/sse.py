"""Server-sent events as a response, for the endpoints of every protocol."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from intentmesh_core.model.decimals import write_json

KEEP_ALIVE_S = 10.0  # proxies commonly close a connection that is idle for 30 s or more
# The key under which a server's scope may hold a function that writes part of the body at once.
# It returns False, and writes nothing, if the connection is backed up or closing.
WRITE_NOW = "intentmesh.write_now"
_KEEP_ALIVE = b": keep-alive\n\n"


def wants_events(headers: Mapping[str, str]) -> bool:
    return "text/event-stream" in headers.get("accept", "").lower()


def frame(data: object, *, event: str | None = None, id: int | None = None) -> bytes:
    """One event whose data is JSON. `write_json` escapes line breaks, so the data is one line."""
    head = (f"id: {id}\n" if id is not None else "") + (f"event: {event}\n" if event else "")
    return b"%sdata: %s\n\n" % (head.encode(), write_json(data))


class EventStream(Response):
    """Sends frames as they come, and a comment while none does.

    The next frame is taken only once the server has room for it, so nothing piles up here for a
    slow reader. If the reader hangs up, or the server cuts it off, `frames` is closed.
    """

    media_type = "text/event-stream"

    def __init__(
        self, frames: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None
    ) -> None:
        self.status_code, self.background, self._frames = 200, None, frames
        self._time = asyncio.get_running_loop().time
        self._sent_at = self._time()
        self._write_now: Callable[[bytes], bool] | None = None
        # X-Accel-Buffering makes nginx pass each event on at once.
        self.init_headers(
            {"Cache-Control": "no-store", "X-Accel-Buffering": "no", **(headers or {})}
        )

    def send_now(self, body: bytes) -> bool:
        """Send a frame with no switch of task, if the server can. `frames` must be waiting."""
        if self._write_now is None or not self._write_now(body):
            return False
        self._sent_at = self._time()
        return True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._write_now = scope.get(WRITE_NOW)
        writing = asyncio.create_task(self._write(send))
        hung_up = asyncio.create_task(_until_disconnect(receive))
        try:
            while not (writing.done() or hung_up.done()):
                if (wait_s := self._sent_at + KEEP_ALIVE_S - self._time()) > 0:
                    await asyncio.wait(
                        (writing, hung_up), timeout=wait_s, return_when="FIRST_COMPLETED"
                    )
                    continue
                self._sent_at = self._time()
                await send({"type": "http.response.body", "body": _KEEP_ALIVE, "more_body": True})
        finally:
            self._write_now = None
            writing.cancel()
            hung_up.cancel()
        if writing.done():
            writing.result()  # a fault breaks the connection, so the stream does not look whole
        await send({"type": "http.response.body", "body": b""})

    async def _write(self, send: Send) -> None:
        # The head is sent from this task, so that it goes out in one write with the first frame.
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with aclosing(self._frames) as frames:
            async for body in frames:
                self._sent_at = self._time()
                await send({"type": "http.response.body", "body": body, "more_body": True})


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
