"""The mesh's one HTTP client: pooled, with no redirects, cookies, proxies or retries."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from intentmesh.net.exchange import HttpFailure, HttpReply, header_text
from intentmesh_core.model.addresses import check_url, is_listed
from intentmesh_core.model.errors import MeshError

if TYPE_CHECKING:
    from ssl import SSLContext

    from intentmesh.net.body import HttpStream
    from intentmesh.net.pool import Pool

__all__ = ["HttpClient", "HttpFailure", "HttpReply"]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class HttpClient:
    def __init__(self) -> None:
        self._pools: dict[bool, Pool] = {}

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout_s: float,
        guard: Sequence[str] | None,
        ca: "SSLContext | None" = None,
    ) -> HttpReply:
        """Send once and read the whole reply within `timeout_s`, or raise `HttpFailure`."""
        async with self.open(
            method, url, headers=headers, body=body, timeout_s=timeout_s, guard=guard, ca=ca
        ) as reply:
            return HttpReply(reply.status, reply.headers, await reply.read())

    def open(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout_s: float,
        guard: Sequence[str] | None,
        ca: "SSLContext | None" = None,
    ) -> "AbstractAsyncContextManager[HttpStream]":
        """Send once, and read the reply in an `async with` block. Raises `HttpFailure`.

        The block is ended after `timeout_s`. Leaving it early closes the connection.

        `guard` is None for a URL that an operator wrote. For any other it is the allow-list of
        origins, and a URL that is not on it must be public HTTPS. `ca` replaces the default
        TLS settings.
        """
        if not all(map(_HEADER_NAME.fullmatch, headers)):
            raise HttpFailure("unsendable", "A header's name is not valid. Check `auth.header`.")
        if guard is not None:
            try:
                check_url(url, guard)
            except MeshError as error:
                raise HttpFailure("unsendable", error.message) from error
        pool = self._pool(public_only=guard is not None and not is_listed(url, guard))
        as_text = {name: header_text(value) for name, value in headers.items()}
        return pool.open(method, url, as_text, body, timeout_s, ca)

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].close()

    def _pool(self, *, public_only: bool) -> "Pool":
        # Guarded requests have their own pool, so that they never reuse an unchecked socket.
        if public_only not in self._pools:
            from intentmesh.net.pool import Pool  # aiohttp is slow to import

            self._pools[public_only] = Pool(public_only=public_only)
        return self._pools[public_only]
