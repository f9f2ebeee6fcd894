"""Access tokens for peers, by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import re
from base64 import b64encode
from collections import defaultdict, deque
from typing import NamedTuple
from urllib.parse import quote_plus

from oauthlib.oauth2 import BackendApplicationClient

from intentmesh.net.client import HttpClient, HttpFailure
from intentmesh.net.private_ca import private_ca
from intentmesh.ports.runtime import Clock, Secrets
from intentmesh.protocols.peer_response import PeerResponse
from intentmesh_core.catalogue.catalogue import Peer
from intentmesh_core.catalogue.config import PeerAuth

TIMEOUT_S = 10.0
LONGEST_USE_S = 3600.0  # also for a token that states no lifetime
RENEW_EARLY = 0.1  # the share of its lifetime that is left when a token is replaced
PAUSE_S = 1.0  # after a failure, so that a burst of calls asks the endpoint once
TOKENS_KEPT = 32


class _Cached(NamedTuple):
    token: str | HttpFailure
    until: float


class OAuthTokens:
    def __init__(self, http: HttpClient, secrets: Secrets, clock: Clock) -> None:
        self._http, self._secrets, self._clock = http, secrets, clock
        self._cached: dict[PeerAuth, _Cached] = {}
        self._fetching: defaultdict[PeerAuth, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._recent: defaultdict[PeerAuth, deque[str]] = defaultdict(
            lambda: deque(maxlen=TOKENS_KEPT)
        )

    def recent(self, peer: Peer) -> list[str]:
        """The latest tokens that this instance got for the peer, to redact from what it says."""
        return list(self._recent.get(peer.auth, ()))

    async def get(self, peer: Peer, refused: tuple[str, ...] = ()) -> str:
        """A current token that is not one of `refused`. Raises `HttpFailure` or `SecretMissing`."""
        async with self._fetching[peer.auth]:
            cached, asked_at = self._cached.get(peer.auth), self._clock.now()
            if not cached or asked_at >= cached.until or cached.token in refused:
                try:
                    token, lifetime_s = await self._fetch(peer)
                    cached = _Cached(token, asked_at + lifetime_s * (1 - RENEW_EARLY))
                    self._recent[peer.auth].append(token)
                except HttpFailure as failure:
                    message = f"The endpoint in `auth.token_url` gave no token. {failure.message}"
                    cached = _Cached(
                        HttpFailure("unsendable", message), self._clock.now() + PAUSE_S
                    )
                self._cached[peer.auth] = cached
        if isinstance(cached.token, HttpFailure):
            raise HttpFailure(cached.token.outcome, cached.token.message)
        return cached.token

    async def _fetch(self, peer: Peer) -> tuple[str, float]:
        auth, secret = peer.auth, await self._secrets.read(peer.auth)
        client = BackendApplicationClient(auth.client_id or "")
        basic = b64encode(f"{quote_plus(auth.client_id or '')}:{quote_plus(secret)}".encode())
        reply = await self._http.request(
            "POST",
            auth.token_url or "",
            headers={
                "Accept": "application/json",
                "Authorization": f"Basic {basic.decode()}",
                "Content-Type": "application/x-www-form-urlencoded",
            },
            body=client.prepare_request_body(scope=auth.scope, audience=auth.audience).encode(),
            timeout_s=TIMEOUT_S,
            guard=None,  # only an operator can write `auth`
            ca=private_ca(peer),
        )
        response = PeerResponse(*reply, self._clock.now(), "oauth2", (secret, basic.decode()))
        granted = response.json_object()
        if not response.ok:
            # Pass on only the error's code. The rest of such a reply can hold a credential.
            code = response.scrub(_error_code(granted)) or "none"
            raise HttpFailure("unsendable", f"HTTP {response.status}, with the error code {code}.")
        token, lifetime = granted.get("access_token"), str(granted.get("expires_in"))
        token = token.strip() if isinstance(token, str) else ""
        if not (token and token.isascii() and token.isprintable()):
            raise HttpFailure("unsendable", "Its reply has no `access_token`.")
        seconds = lifetime.partition(".")[0]
        return token, min(float(seconds), LONGEST_USE_S) if seconds.isdecimal() else LONGEST_USE_S


def _error_code(reply: dict[str, object]) -> str:
    code = reply.get("error")
    return code if isinstance(code, str) and re.fullmatch(r"[a-z_]{1,40}", code) else ""
