"""HTTP requests to peers, with the credentials and address checks that all protocols share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from intentmesh.net.client import HttpClient, HttpFailure
from intentmesh.net.private_ca import private_ca
from intentmesh.ports.runtime import Clock, Secrets
from intentmesh.ports.transport import Call, Observer, Reply
from intentmesh.protocols.credentials import PeerCredentials, SentCredentials
from intentmesh.protocols.peer_response import PeerResponse, scrub
from intentmesh.protocols.peer_stream import PeerStream
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.addresses import is_listed, keys_in
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import invalid

DISCOVERY_TIMEOUT_S = 10.0

_NO_HEADERS: Mapping[str, str] = MappingProxyType({})


class PeerHttp:
    def __init__(self, http: HttpClient, secrets: Secrets, clock: Clock) -> None:
        self._http = http
        self.credentials = PeerCredentials(http, secrets, clock)
        self.clock = clock

    async def deliver(
        self,
        call: Call,
        body: bytes,
        read: Callable[[PeerResponse], Reply],
        *,
        url: str | None = None,
        headers: Mapping[str, str] = _NO_HEADERS,
        read_stream: Callable[[PeerStream, Observer], Awaitable[Reply]] | None = None,
    ) -> Reply:
        """Make an attempt that is one POST.

        `read` gets a whole response of any status. `read_stream`, if given, gets an event stream
        instead. Either may raise `HttpFailure`.
        """
        try:
            async with self.open(
                call.peer,
                call.catalogue,
                "POST",
                url or call.peer.url,
                headers={"Content-Type": "application/json", **call.headers, **headers},
                body=body,
                timeout_s=call.timeout_s,
                envelope=call.envelope,
            ) as stream:
                if read_stream and stream.has_events:
                    return await read_stream(stream, call.observer)
                response = await stream.whole()
            reply = read(response)
        except HttpFailure as failure:
            return Reply(failure.outcome, message=failure.message)
        return replace(reply, message=response.scrub(reply.message)) if reply.message else reply

    async def get_json(self, peer: Peer, catalogue: Catalogue, url: str, what: str) -> Any:
        """Read a document that describes a peer, such as "manifest", or raise `MeshError`."""
        try:
            response = await self.request(
                peer, catalogue, "GET", url, headers={"Accept": "application/json"}
            )
            if response.ok:
                return response.json()
            cause = response.failure().message
        except HttpFailure as failure:
            cause = failure.message
        raise invalid("discovery_failed", f"The {what} of {peer.id!r} could not be read. {cause}")

    async def request(
        self,
        peer: Peer,
        catalogue: Catalogue,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] = _NO_HEADERS,
        body: bytes | None = None,
        timeout_s: float = DISCOVERY_TIMEOUT_S,
        envelope: Envelope | None = None,
    ) -> PeerResponse:
        """Send one request to an address of the peer, or raise `HttpFailure`."""
        async with self.open(
            peer,
            catalogue,
            method,
            url,
            headers=headers,
            body=body,
            timeout_s=timeout_s,
            envelope=envelope,
        ) as stream:
            return await stream.whole()

    @asynccontextmanager
    async def open(
        self,
        peer: Peer,
        catalogue: Catalogue,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] = _NO_HEADERS,
        body: bytes | None = None,
        timeout_s: float = DISCOVERY_TIMEOUT_S,
        envelope: Envelope | None = None,
        sent: SentCredentials | None = None,
    ) -> AsyncIterator[PeerStream]:
        """Send one request, and read its reply in the block. Raises `HttpFailure`.

        The block is ended after `timeout_s`. Leaving it early closes the connection. `sent` gets
        the request's secrets before it goes out, and all that it holds is redacted from the reply.
        """
        allowed = catalogue.policy.allow_origins
        same_origin = url == peer.url or is_listed(url, [peer.url])
        has_extra_headers = peer.headers or peer.headers_from
        if (peer.auth.type != "none" or has_extra_headers) and not (
            same_origin or is_listed(url, allowed)
        ):
            raise HttpFailure(
                "unsendable",
                "The endpoint is on another origin than the peer's url, so its credentials "
                "stay here. An operator can add that origin to policy.allow_origins.",
            )
        deadline, secrets = self.clock.now() + timeout_s, keys_in(url)
        if has_extra_headers:
            headers, in_headers = await self.credentials.with_extra_headers(peer, headers)
            secrets += in_headers
        # An OAuth token can be revoked before it expires. A 401 gets one more try, with a new one.
        tokens: tuple[str, ...] = ()
        for is_last_try in (peer.auth.type != "oauth2", True):
            auth_headers = _NO_HEADERS
            if peer.auth.type != "none":
                request, left_s = (method, url, headers, body), deadline - self.clock.now()
                auth_headers, tokens = await self.credentials.for_request(
                    peer, catalogue, envelope, request, left_s, refused=tokens
                )
                secrets += tokens
            if sent:
                secrets = sent.add(secrets)
            async with self._http.open(
                method,
                url,
                headers={**headers, **auth_headers},
                body=body,
                timeout_s=deadline - self.clock.now(),
                guard=None if same_origin and not peer.self_registered else allowed,
                ca=private_ca(peer),
            ) as reply:
                if reply.status != 401 or is_last_try:
                    yield PeerStream(reply, self.clock, peer.auth.type, secrets)
                    return


@dataclass(slots=True)
class PeerChannel:
    """Posts JSON to one endpoint of a peer, for protocols whose attempts take several requests."""

    http: PeerHttp
    peer: Peer
    catalogue: Catalogue
    url: str
    deadline: float
    headers: Mapping[str, str] = field(default_factory=dict)
    envelope: Envelope | None = None
    _sent: SentCredentials = field(default_factory=SentCredentials, init=False, repr=False)

    async def post(
        self, body: bytes, headers: Mapping[str, str], timeout_s: float | None = None
    ) -> PeerResponse:
        """Send one request, by default with all the time that is left. Raises `HttpFailure`."""
        async with self.open(body, headers, timeout_s) as stream:
            return await stream.whole()

    @asynccontextmanager
    async def open(
        self, body: bytes, headers: Mapping[str, str], timeout_s: float | None = None
    ) -> AsyncIterator[PeerStream]:
        """Send one request as `post` does, and read its reply in the block."""
        async with self.http.open(
            self.peer,
            self.catalogue,
            "POST",
            self.url,
            headers={"Content-Type": "application/json", **self.headers, **headers},
            body=body,
            timeout_s=self.deadline - self.http.clock.now() if timeout_s is None else timeout_s,
            envelope=self.envelope,
            sent=self._sent,
        ) as stream:
            yield stream

    def scrubbed(self, reply: Reply) -> Reply:
        """Return the reply with its requests' credentials redacted from its message."""
        if not reply.message:
            return reply
        return replace(reply, message=scrub(reply.message, self._sent.all))
