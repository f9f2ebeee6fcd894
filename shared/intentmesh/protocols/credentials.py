"""The credentials that the mesh sends to a peer, for each `auth.type`."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from intentmesh.net.client import HttpClient, HttpFailure
from intentmesh.net.exchange import header_text
from intentmesh.ports import send_deadline
from intentmesh.ports.runtime import Clock, SecretMissing, Secrets
from intentmesh.protocols.aws_peers import session_headers
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import SecretRef
from intentmesh_core.model.addresses import is_listed, keys_in
from intentmesh_core.model.config_values import url_problem
from intentmesh_core.model.envelope import Envelope

if TYPE_CHECKING:
    from intentmesh.protocols.oauth import OAuthTokens

_SIGV4_SECRETS = ("authorization", "x-amz-security-token")
_SENT_KEPT = 32


class SentCredentials:
    """The secrets that the requests of one task or session have carried.

    A peer may quote one in its reply to a later request, which has a new token or signature. The
    first are kept, as those requests began the work, and so are the latest.
    """

    def __init__(self, secrets: tuple[str, ...] = ()) -> None:
        self.all = secrets

    def add(self, secrets: tuple[str, ...]) -> tuple[str, ...]:
        if new := tuple(secret for secret in secrets if secret not in self.all):
            first, later = self.all[:_SENT_KEPT], self.all[_SENT_KEPT:]
            self.all = (*first, *(old for old in later[:-_SENT_KEPT] if old in secrets))
            self.all += later[-_SENT_KEPT:] + new
        return self.all


class PeerCredentials:
    def __init__(self, http: HttpClient, secrets: Secrets, clock: Clock) -> None:
        self._http = http
        self._secrets = secrets
        self._clock = clock

    @cached_property
    def _oauth(self) -> "OAuthTokens":
        from intentmesh.protocols.oauth import OAuthTokens  # few meshes need its library

        return OAuthTokens(self._http, self._secrets, self._clock)

    async def static_secrets(self, peer: Peer) -> tuple[str, ...]:
        """Return the secrets that recent calls carried, to redact from a result posted later."""
        found = list(keys_in(peer.url))
        in_auth = [peer.auth] if peer.auth.type in ("bearer", "apikey") else []
        for ref in (*in_auth, *peer.headers_from.values()):
            with suppress(SecretMissing):
                found.append((await self._secrets.read(ref)).strip())
        if peer.auth.type == "oauth2":
            found += self._oauth.recent(peer)
        return tuple(found)

    async def address(self, peer: Peer) -> str:
        """Return the peer's whole address, which may be kept as a secret. Raises `HttpFailure`."""
        if peer.url_from is None:
            return peer.url
        url = await self._read(peer.url_from)
        if url_problem(url) or not is_listed(url, [peer.url]):
            message = "What `url_from` names must be a whole address, on the same origin as `url`."
            raise HttpFailure("unsendable", message)
        return url

    async def with_extra_headers(
        self, peer: Peer, headers: Mapping[str, str]
    ) -> tuple[Mapping[str, str], tuple[str, ...]]:
        """Add the headers that an operator wrote, and return the secrets in them.

        A header that the protocol has set stays as it is. Raises `HttpFailure`.
        """
        secrets = {name: await self._read(ref) for name, ref in peer.headers_from.items()}
        extra = peer.headers | {
            name: ref.prefix + secrets[name] for name, ref in peer.headers_from.items()
        }
        taken = {name.lower() for name in headers}
        extra = {name: value for name, value in extra.items() if name.lower() not in taken}
        # A server may quote a value such as "Basic abc" without its first word.
        values = {part for value in secrets.values() for part in (value, value.split()[-1])}
        return {**extra, **headers}, tuple(values)

    async def _read(self, ref: SecretRef) -> str:
        try:
            return (await self._secrets.read(ref)).strip()
        except SecretMissing as error:
            raise HttpFailure("unsendable", f"The peer's credential is missing. {error}") from None

    async def for_request(
        self,
        peer: Peer,
        catalogue: Catalogue,
        envelope: Envelope | None,
        request: tuple[str, str, Mapping[str, str], bytes | None],
        timeout_s: float,
        refused: tuple[str, ...] = (),
    ) -> tuple[Mapping[str, str], tuple[str, ...]]:
        """Return a request's auth headers, and the secrets in them. Raises `HttpFailure`.

        `request` is the method, URL, headers and body, which SigV4 signs. `refused` holds tokens
        that the peer has just answered with 401.
        """
        auth = peer.auth
        try:
            async with asyncio.timeout(send_deadline.share_of(timeout_s, 0.9)):
                if auth.type == "sigv4":
                    from intentmesh.aws.sigv4 import sign

                    method, url, headers, body = request
                    as_sent = {name: header_text(value) for name, value in headers.items()}
                    session = session_headers(peer, envelope)
                    signed = session | await sign(method, url, as_sent | session, body or b"", auth)
                    return signed, tuple(
                        value for name, value in signed.items() if name.lower() in _SIGV4_SECRETS
                    )
                token = await self._token(peer, catalogue, envelope, refused)
        except SecretMissing as error:
            raise HttpFailure("unsendable", f"The peer's credential is missing. {error}") from None
        except TimeoutError:
            raise HttpFailure("unsendable", "The peer's credential was not read in time.") from None
        if not token:
            return {}, ()
        if auth.type == "apikey":
            return {auth.header: token, "X-Agent-Id": catalogue.identity.agent_id}, (token,)
        return {"Authorization": f"Bearer {token}"}, (token,)

    async def _token(
        self, peer: Peer, catalogue: Catalogue, envelope: Envelope | None, refused: tuple[str, ...]
    ) -> str | None:
        if peer.auth.type == "oauth2":
            return await self._oauth.get(peer, refused)
        if peer.auth.type == "forward":
            return envelope.auth.token if envelope else None
        if peer.auth.type != "hercules":
            return (await self._secrets.read(peer.auth)).strip()
        from intentmesh.protocols.hercules_token import mint

        source = peer.auth if peer.auth.places else catalogue.identity.hercules_secret or peer.auth
        return mint(
            secret=await self._secrets.read(source),
            subject=catalogue.identity.agent_id,
            audience=peer.discovered.get("agent_id", peer.id),
            now=self._clock.now(),
            depth=envelope.auth.delegation_depth if envelope else 0,
            root_request_id=envelope.auth.root_request_id if envelope else None,
        )
