"""A peer's HTTP response whose body has not been read yet: events, or one whole reply."""

from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import field
from typing import TYPE_CHECKING

from intentmesh.net.exchange import media_type
from intentmesh.net.sse import EVENT_STREAM, EventParser, ServerEvent, read_events
from intentmesh.ports.immutable import immutable
from intentmesh.ports.runtime import Clock
from intentmesh.protocols.peer_response import PeerResponse
from intentmesh_core.catalogue.config import AuthType

if TYPE_CHECKING:
    from intentmesh.net.body import HttpStream


@immutable
class PeerStream:
    """Read it once, with `events` or `feed_events` if `has_events`, and otherwise with `whole`."""

    http: "HttpStream"  # has `status` and `headers`
    clock: Clock
    auth_type: AuthType
    credentials: tuple[str, ...] = field(repr=False)

    @property
    def has_events(self) -> bool:
        return 200 <= self.http.status < 300 and media_type(self.http.headers) == EVENT_STREAM

    def events(self) -> AsyncIterator[ServerEvent]:
        """The events as they arrive. Raises `HttpFailure` if the stream breaks."""
        return read_events(self.http.chunks())

    async def feed_events(self, take: Callable[[Iterable[ServerEvent]], bool]) -> bool:
        """Give `take` the events that arrive together, until it returns True or they end.

        Returns whether it did. This costs less than `events`, as it wakes no task for each.
        """
        parser = EventParser()
        return await self.http.feed(lambda chunk: take(parser.feed(chunk))) or take(parser.end())

    async def whole(self) -> PeerResponse:
        """Read the body up to the size limit, or raise `HttpFailure`."""
        body = await self.http.read()
        status, headers = self.http.status, self.http.headers
        return PeerResponse(
            status, headers, body, self.clock.now(), self.auth_type, self.credentials
        )
