"""A peer's HTTP response whose body has not been read yet: events, or one whole reply."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from intentmesh.net.exchange import media_type
from intentmesh.net.sse import EVENT_STREAM, ServerEvent, read_events
from intentmesh.ports.runtime import Clock
from intentmesh.protocols.peer_response import PeerResponse
from intentmesh_core.catalogue.config import AuthType

if TYPE_CHECKING:
    from intentmesh.net.pool import HttpStream


@dataclass(frozen=True, slots=True)
class PeerStream:
    """Read it once, with `events` if `has_events` and otherwise with `whole`."""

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

    async def whole(self) -> PeerResponse:
        """Read the body up to the size limit, or raise `HttpFailure`."""
        body = await self.http.read()
        status, headers = self.http.status, self.http.headers
        return PeerResponse(
            status, headers, body, self.clock.now(), self.auth_type, self.credentials
        )
