"""One HTTP request to the mesh, and what its reply proves."""

import asyncio
import os
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import ValidationError

from intentmesh.net.calling import base_url, bearer, not_a_mesh
from intentmesh.net.exchange import retry_after
from intentmesh.net.local import LOOPBACK_HOSTS
from intentmesh.ports.runtime import SecretMissing
from intentmesh.sdk import loop
from intentmesh.sdk.results import failed
from intentmesh_core.catalogue.config import PeerAuth
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.errors import Status

CONNECT_S = 5.0

Token = str | Callable[[], str]


class Reply(NamedTuple):
    body: dict[str, Any] | None = None  # of a 2xx
    refusal: Answer | None = None  # of anything else: the mesh's own, or one made in its place
    lost: bool = False  # the mesh may have acted, and its answer did not arrive
    passing: bool = False  # the same request may well succeed later


class Connection:
    def __init__(self, url: str | None, token: Token | None, sigv4: bool) -> None:
        self.url = base_url(url or os.environ.get("INTENTMESH_URL"))
        self._token = os.environ.get("INTENTMESH_TOKEN", "") if token is None else token
        self._sigv4 = sigv4
        self._proxy: str | None = None
        self._owner = object()
        weakref.finalize(self, loop.release, self._owner).atexit = False

    async def close(self) -> None:
        if closing := loop.release(self._owner):
            await asyncio.wrap_future(closing)

    async def send(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], wait_s: float
    ) -> Reply:
        url, headers = self.url + path, {"Content-Type": "application/json", **headers}
        try:
            headers |= await self._credentials(method, url, headers, body)
        except SecretMissing:
            message = "`sigv4=True` needs AWS credentials and a region. Set both, or give a token."
            return Reply(refusal=failed("rejected", "unauthenticated", message, http=401))
        return await loop.in_background(self._exchange(method, url, headers, body, wait_s))

    async def _credentials(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        if self._sigv4:
            from intentmesh.aws.sigv4 import sign

            return await sign(method, url, headers, body, PeerAuth(type="sigv4"))
        source = self._token
        return bearer(source if isinstance(source, str) else await asyncio.to_thread(source))

    async def _exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, wait_s: float
    ) -> Reply:
        import aiohttp  # slow to import, and an agent that makes no calls never needs it
        from aiohttp.http_exceptions import HttpProcessingError
        from yarl import URL

        sessions = loop.sessions()
        if self._owner not in sessions:
            self._proxy = _proxy_for(self.url)
            sessions[self._owner] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
            )
        try:
            async with (
                asyncio.timeout(wait_s),
                sessions[self._owner].request(
                    method,
                    URL(url, encoded=True),
                    headers=headers,
                    data=body,
                    proxy=self._proxy,
                    allow_redirects=False,  # the token goes to this address and no other
                    timeout=aiohttp.ClientTimeout(connect=min(CONNECT_S, wait_s / 2)),
                ) as response,
            ):
                raw = await response.read()
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,  # it refused the tunnel, so nothing was sent
            aiohttp.InvalidURL,
        ) as error:
            message = (
                f"Cannot reach the mesh at {self.url} ({type(error).__name__}). Start it with "
                "`intentmesh serve`, or check INTENTMESH_URL and any HTTPS_PROXY."
            )
            return Reply(refusal=failed("no_route", "mesh_unreachable", message), passing=True)
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            message = f"The mesh at {self.url} gave no answer ({type(error).__name__})."
            return Reply(refusal=failed("unknown", "no_answer", message), lost=True, passing=True)
        return self._read(response.status, response.headers, raw)

    def _read(self, http: int, headers: Mapping[str, str], raw: bytes) -> Reply:
        wait_s = None if http < 300 else retry_after(headers, time.time())
        known = {"http": http, "retry_after_s": wait_s}
        data = None
        with suppress(ValueError):
            data = load_json(raw)
        if isinstance(data, dict):
            if http < 300:
                return Reply(data)
            with suppress(ValidationError):
                answer = Answer.model_validate(data | known)
                if answer.error and answer.status != "ok":
                    return Reply(refusal=answer, passing=wait_s is not None)
        message = not_a_mesh(self.url, http)
        # A gateway says 5xx after it has forwarded a request as readily as before.
        lost = http >= 500 or http < 300
        refused: Status = "rejected" if http in (401, 403, 429) else "invalid"
        refusal = failed("unknown" if lost else refused, "not_a_mesh", message, **known)
        return Reply(refusal=refusal, lost=lost, passing=http >= 500 or http in (408, 429))


def _proxy_for(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    if parts.hostname in LOOPBACK_HOSTS or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy  # as curl reads it
