"""Sends one HTTP request to the mesh, and classifies the response."""

import asyncio
import os
import time
import weakref
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from intentmesh.net import mesh_failures
from intentmesh.net.exchange import HttpFailure, media_type, retry_after
from intentmesh.net.mesh_address import base_url, bearer, proxy_for
from intentmesh.net.sse import ANSWER_BYTES, EVENT_STREAM, ServerEvent, read_events
from intentmesh.ports.runtime import SecretMissing
from intentmesh.sdk import loop
from intentmesh.sdk.results import failed
from intentmesh_core.catalogue.config import PeerAuth
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import load_json

CONNECT_S = 5.0
SILENCE_S = 45.0  # a stream counts as lost after this, since the mesh keeps a quiet one alive

Token = str | Callable[[], str]
OnEvent = Callable[[ServerEvent], None]


class MeshResponse(NamedTuple):
    body: dict[str, Any] | None = None  # set for a 2xx
    error: Answer | None = None  # set otherwise: the mesh's own, or one that the SDK made
    may_have_run: bool = False  # the mesh may have acted, and its answer did not arrive
    is_transient: bool = False  # the same request may succeed later


def _failed_response(failure: mesh_failures.CallFailure, **fields: Any) -> MeshResponse:
    answer = failed(failure.status, failure.code, failure.message, **fields)
    return MeshResponse(None, answer, failure.may_have_run, failure.is_transient)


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
        self,
        method: str,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        wait_s: float,
        on_event: OnEvent | None = None,
    ) -> MeshResponse:
        """With `on_event`, ask for events. The `answer` event is returned as the body."""
        url, headers = self.url + path, {"Content-Type": "application/json", **headers}
        if on_event:
            headers["Accept"] = f"{EVENT_STREAM}, application/json"
        try:
            headers |= await self._credentials(method, url, headers, body)
        except SecretMissing:
            message = "`sigv4=True` needs AWS credentials and a region. Set both, or give a token."
            return MeshResponse(error=failed("rejected", "unauthenticated", message, http=401))
        return await loop.in_background(
            self._exchange(method, url, headers, body, wait_s, on_event)
        )

    async def _credentials(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Mapping[str, str]:
        if self._sigv4:
            from intentmesh.aws.sigv4 import sign

            return await sign(method, url, headers, body, PeerAuth(type="sigv4"))
        source = self._token
        return bearer(source if isinstance(source, str) else await asyncio.to_thread(source))

    async def _exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        wait_s: float,
        on_event: OnEvent | None,
    ) -> MeshResponse:
        import aiohttp  # slow to import, and an agent that makes no calls never needs it
        from aiohttp.http_exceptions import HttpProcessingError
        from yarl import URL

        sessions = loop.sessions()
        if self._owner not in sessions:
            self._proxy = proxy_for(self.url)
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
                    timeout=aiohttp.ClientTimeout(
                        connect=min(CONNECT_S, wait_s / 2),
                        sock_read=SILENCE_S if on_event else None,
                    ),
                ) as response,
            ):
                if on_event and media_type(response.headers) == EVENT_STREAM:
                    raw = await _read_to_answer(response.content.iter_any(), on_event)
                else:
                    raw = await response.read()
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,  # it refused the tunnel, so nothing was sent
            aiohttp.InvalidURL,
        ) as error:
            failure = mesh_failures.unreachable(self.url, type(error).__name__, "INTENTMESH_URL")
            return _failed_response(failure)
        except (aiohttp.ClientError, HttpProcessingError, OSError, HttpFailure) as error:
            return _failed_response(mesh_failures.no_answer(self.url, error))
        return self._read(response.status, response.headers, raw)

    def _read(self, http: int, headers: Mapping[str, str], raw: bytes) -> MeshResponse:
        wait_s = None if http < 300 else retry_after(headers, time.time())
        http_fields = {"http": http, "retry_after_s": wait_s}
        data: Any = None
        with suppress(ValueError):
            data = load_json(raw)
        if http < 300 and isinstance(data, dict):
            return MeshResponse(data)
        if mesh_failures.is_mesh_error(data):
            with suppress(ValidationError):
                answer = Answer.model_validate(data | http_fields)
                return MeshResponse(error=answer, is_transient=wait_s is not None)
        return _failed_response(mesh_failures.not_a_mesh(self.url, http), **http_fields)


async def _read_to_answer(chunks: AsyncIterator[bytes], on_event: OnEvent) -> bytes:
    """Pass events on, and return the data of `answer`. Raises `HttpFailure` if none comes."""
    async for event in read_events(chunks, ANSWER_BYTES):
        if event.name == "answer":
            return event.data.encode()
        try:
            on_event(event)
        except ValueError:
            return b""  # which is not what a mesh answers
    raise HttpFailure("lost", "The event stream ended before its answer.")
