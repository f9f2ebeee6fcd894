"""The commands' HTTP client. It uses urllib, which loads far faster than the SDK's aiohttp."""

import gzip
import os
import re
import urllib.request
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from http.client import HTTPException
from typing import Any, NoReturn
from urllib.error import URLError
from urllib.parse import quote, urlencode, urlsplit

from intentmesh.cli.options import given
from intentmesh.net import mesh_failures
from intentmesh.net.mesh_address import LOOPBACK_HOSTS, base_url, bearer
from intentmesh.net.sse import EVENT_STREAM, ServerEvent, read_events_blocking
from intentmesh_core.model.decimals import load_json, write_json
from intentmesh_core.model.errors import MeshError, invalid, unauthenticated

# API Gateway decodes a large answer only for a request with `Accept`.
_ACCEPT_JSON = {"Accept": "application/json", "Accept-Encoding": "gzip"}
_ACCEPT_EVENTS = {"Accept": f"{EVENT_STREAM}, application/json"}
SIGV4_VARIABLE = "INTENTMESH_SIGV4"  # sign for any address, such as a custom domain
_API_GATEWAY = re.compile(r"[a-z0-9-]+\.execute-api\.([a-z0-9-]+)\.amazonaws\.com")


def segment(value: str) -> str:
    return quote(value, safe="", errors="replace")


class _ResponseBody(dict[str, Any]):
    """Raises `not_a_mesh` for a missing field, since a wrong address may also answer in JSON."""

    def __init__(self, fields: dict[str, Any], not_a_mesh: MeshError) -> None:
        super().__init__(fields)
        self._not_a_mesh = not_a_mesh

    def __missing__(self, field: str) -> NoReturn:
        raise self._not_a_mesh


class CliClient:
    def __init__(self, url: str | None, token: str | None) -> None:
        try:
            self.url = base_url(url)
        except ValueError as error:
            raise invalid("bad_url", str(error)) from None
        try:
            self._bearer = bearer(token or "")
        except ValueError as error:
            raise invalid("bad_token", str(error)) from None
        parts = urlsplit(self.url)
        self._host = parts.hostname or ""
        # With no redirect handler, the token goes to this address and no other.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        if parts.scheme == "https":
            self._opener.add_handler(urllib.request.HTTPSHandler())
        if self._host not in LOOPBACK_HOSTS:
            self._opener.add_handler(urllib.request.ProxyHandler())

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """The JSON of a successful reply. Any other raises the mesh's own `MeshError`."""
        http, data = self.send(method, path, body, **query)
        if http >= 300:
            problem = data["error"]
            raise MeshError(data["status"], problem["code"], problem["message"], http=http)
        return data

    def pages(self, path: str, field: str, limit: int, **query: Any) -> Iterator[Any]:
        """Up to `limit` rows of a paged list."""
        after = None
        while limit > 0:
            page = self.call("GET", path, limit=min(limit, 200), after=after, **query)
            yield from page[field]
            limit -= len(page[field])
            if not (after := page["next"]):
                return

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        timeout_s: float = 120,
        on_event: Callable[[ServerEvent], None] | None = None,
        last_event_id: str | None = None,
        **query: Any,
    ) -> tuple[int, Any]:
        """The status and JSON of any reply that came from a mesh.

        With `on_event`, ask for events. The JSON is then that of the `answer` event.
        """
        # Encode a space as %20, because SigV4 does not accept `+`.
        encoded = urlencode(given(**query), doseq=True, errors="replace", quote_via=quote)
        url = f"{self.url}{path}?{encoded}".removesuffix("?")
        raw = body if body is None or isinstance(body, bytes) else _encoded(body)
        headers = dict(_ACCEPT_EVENTS if on_event else _ACCEPT_JSON)
        headers |= {"Last-Event-ID": last_event_id} if last_event_id else {}
        headers = self.all_headers(method, url, headers, raw)
        request = urllib.request.Request(url, raw, headers, method=method)
        try:
            with self._opener.open(request, timeout=timeout_s) as reply:
                http = reply.status
                if on_event and reply.headers.get_content_type() == EVENT_STREAM:
                    text = _read_to_answer(iter(reply.read1, b""), on_event)
                else:
                    text = reply.read()
                if reply.headers.get("Content-Encoding") == "gzip":
                    text = gzip.decompress(text)
        except URLError as error:
            cause = getattr(error.reason, "strerror", None) or error.reason
            raise _as_error(mesh_failures.unreachable(self.url, cause, "--url")) from None
        except (OSError, EOFError, HTTPException, zlib.error) as error:
            raise _as_error(mesh_failures.no_answer(self.url, error)) from None
        try:
            data = load_json(text) if text else {}
        except ValueError:
            data = None
        not_a_mesh = _as_error(mesh_failures.not_a_mesh(self.url, http))
        if isinstance(data, dict) and (http < 300 or mesh_failures.is_mesh_error(data)):
            return http, _ResponseBody(data, not_a_mesh)
        raise not_a_mesh

    def all_headers(
        self, method: str, url: str, headers: dict[str, str], raw: bytes | None
    ) -> dict[str, str]:
        headers |= {"Content-Type": "application/json"} if raw is not None else {}
        gateway = _API_GATEWAY.fullmatch(self._host)
        if not self._bearer and (gateway or os.environ.get(SIGV4_VARIABLE, "0") not in ("", "0")):
            return _signed(method, url, headers, raw, region=gateway[1] if gateway else None)
        return headers | self._bearer


def _read_to_answer(chunks: Iterable[bytes], on_event: Callable[[ServerEvent], None]) -> bytes:
    """Pass events on, and return the data of `answer`. Raises `EOFError` if none comes."""
    with suppress(ValueError):  # an event that is not JSON in UTF-8
        for event in read_events_blocking(chunks):
            if event.name == "answer":
                return event.data.encode()
            on_event(event)
    raise EOFError


def _as_error(failure: mesh_failures.CallFailure) -> MeshError:
    """A wrong address shows as `error`: the exit codes of `invalid` and `no_route` would blame
    the request."""
    status = "error" if failure.status in ("invalid", "no_route") else failure.status
    return MeshError(status, failure.code, failure.message)


def _encoded(body: Any) -> bytes:
    try:
        return write_json(body)
    except ValueError:
        raise invalid("bad_text", "An argument is not valid UTF-8. Check its encoding.") from None


def _signed(
    method: str, url: str, headers: dict[str, str], raw: bytes | None, *, region: str | None
) -> dict[str, str]:
    """Sign with the user's AWS credentials. A stack accepts no call without those or a token."""
    import asyncio

    from intentmesh.aws.sigv4 import sign
    from intentmesh.ports.runtime import SecretMissing
    from intentmesh_core.catalogue.config import PeerAuth

    try:
        auth = PeerAuth(type="sigv4", region=region)
        return headers | asyncio.run(sign(method, url, headers, raw or b"", auth))
    except SecretMissing:
        raise unauthenticated("Give --token, or AWS credentials for a stack under IAM.") from None
