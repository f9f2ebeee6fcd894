"""HTTP+SSE, the transport of 2024-11-05: requests are POSTs, and all replies come on one GET."""

import asyncio
from collections.abc import Mapping
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.mcp.http_link import GET_HEADERS, POST_HEADERS, ServerAddress, messages_of
from intentmesh.protocols.mcp.link import (
    FAILURES,
    BadStatus,
    DuplexLink,
    Message,
    Receiver,
    RequestScope,
    SessionExpired,
    fail,
)
from intentmesh_core.model import limits
from intentmesh_core.model.addresses import is_listed
from intentmesh_core.model.decimals import write_json


class SseLink(DuplexLink):
    def __init__(self, context: RequestScope, events: ServerAddress) -> None:
        super().__init__(context, events.sent)
        self._events = events
        self._messages: ServerAddress | None = None
        self._settled = asyncio.Event()

    async def connect(self) -> bool:
        """Open the stream, and return whether the server speaks this transport."""
        self.spawn(self._read())
        await self._settled.wait()
        return self.ended is None

    async def _read(self) -> None:
        cause = HttpFailure("lost", "The event stream ended before the tool answered.")
        try:
            async with self._events.open(
                self.context, "GET", GET_HEADERS, None, limits.TIMEOUT_S
            ) as stream:
                if not stream.has_events:
                    return
                async for event in stream.events():
                    if event.name == "endpoint" and not self._accept_endpoint(event.data):
                        return
                    for message in messages_of(event):
                        self._deliver(message)
                    await asyncio.sleep(0)  # so that a flood of events holds up no other call
        except HttpFailure as failure:
            cause = HttpFailure("lost", failure.message)
        finally:
            self._end(cause)
            self._settled.set()

    def _accept_endpoint(self, address: str) -> bool:
        url = self._events.target({"Location": address.strip()})
        if not (url and is_listed(url, [self._events.url])):
            return False
        self._messages = ServerAddress(self._events.http, url, self._sent)
        self._settled.set()
        return True

    def request(
        self,
        message: Message,
        context: RequestScope,
        headers: Mapping[str, str],
        timeout_s: float,
        receiver: Receiver,
    ) -> asyncio.Future[Any]:
        response = self._expect(message)

        async def send() -> None:
            try:
                await self._post(message, context, headers, timeout_s)
            except FAILURES as error:
                if isinstance(error, BadStatus) and error.status == 404:
                    error = SessionExpired(error.status, error.reply)
                fail(response, error)

        if not response.done():
            task = self.spawn(send())
            response.add_done_callback(lambda _: response.cancelled() and task.cancel())
        return response

    async def post(self, message: Message, headers: Mapping[str, str]) -> None:
        await self._post(message, self.context, headers, 10)

    async def _post(
        self, message: Message, context: RequestScope, headers: Mapping[str, str], timeout_s: float
    ) -> None:
        assert self._messages
        headers, body = {**POST_HEADERS, **headers}, write_json(message)
        async with self._messages.open(context, "POST", headers, body, timeout_s) as stream:
            if not (response := await stream.whole()).ok:
                raise self._messages.bad_status(response)
