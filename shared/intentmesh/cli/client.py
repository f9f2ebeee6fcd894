"""The commands' way to a mesh. It uses urllib, which loads far faster than the SDK's client."""

import gzip
import re
import urllib.request
import zlib
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any, NoReturn
from urllib.error import URLError
from urllib.parse import quote, urlencode, urlsplit

from intentmesh.cli.options import given
from intentmesh.net.calling import base_url, bearer, not_a_mesh
from intentmesh.net.local import LOOPBACK_HOSTS
from intentmesh_core.model.decimals import load_json, write_json
from intentmesh_core.model.errors import HTTP_STATUS, MeshError, Status, invalid, unauthenticated

_API_GATEWAY = re.compile(r"[a-z0-9-]+\.execute-api\.([a-z0-9-]+)\.amazonaws\.com")


def segment(value: str) -> str:
    return quote(value, safe="", errors="replace")


class _Reply(dict[str, Any]):
    """A wrong address, such as an agent's, may well answer with JSON, but lacks the fields."""

    def __init__(self, fields: dict[str, Any], stranger: MeshError) -> None:
        super().__init__(fields)
        self._stranger = stranger

    def __missing__(self, field: str) -> NoReturn:
        raise self._stranger


class Client:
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
        self, method: str, path: str, body: Any = None, *, timeout_s: float = 120, **query: Any
    ) -> tuple[int, Any]:
        """The status and JSON of any reply that came from a mesh."""
        # With `quote`, a space is %20: SigV4 has no `+`.
        encoded = urlencode(given(**query), doseq=True, errors="replace", quote_via=quote)
        url = f"{self.url}{path}?{encoded}".removesuffix("?")
        raw = body if body is None or isinstance(body, bytes) else _encoded(body)
        request = urllib.request.Request(url, raw, self._headers(method, url, raw), method=method)
        try:
            with self._opener.open(request, timeout=timeout_s) as reply:
                http, text = reply.status, reply.read()
                if reply.headers.get("Content-Encoding") == "gzip":
                    text = gzip.decompress(text)
        except URLError as error:
            raise self._unreachable(error.reason) from None
        except (OSError, EOFError, HTTPException, zlib.error) as error:
            message = f"{self.url} took the request and gave no answer ({type(error).__name__})."
            raise MeshError("unknown", "no_answer", message) from None
        try:
            data = load_json(text) if text else {}
        except ValueError:
            data = None
        status: Status = "unknown" if http >= 500 else "rejected" if http in (401, 403) else "error"
        stranger = MeshError(status, "not_a_mesh", not_a_mesh(self.url, http))
        if isinstance(data, dict) and (http < 300 or _is_refusal(data)):
            return http, _Reply(data, stranger)
        raise stranger

    def _headers(self, method: str, url: str, raw: bytes | None) -> dict[str, str]:
        # API Gateway decodes a large answer only for a request with `Accept`.
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"}
        headers |= {"Content-Type": "application/json"} if raw is not None else {}
        if not self._bearer and (gateway := _API_GATEWAY.fullmatch(self._host)):
            return _signed(method, url, headers, raw, region=gateway[1])
        return headers | self._bearer

    def _unreachable(self, cause: object) -> MeshError:
        return MeshError(
            "error",
            "mesh_unreachable",
            f"Cannot reach {self.url}: {getattr(cause, 'strerror', None) or cause}. "
            "Start a mesh with `intentmesh serve`, or name one with --url.",
        )


def _encoded(body: Any) -> bytes:
    try:
        return write_json(body)
    except ValueError:
        raise invalid("bad_text", "An argument is not valid UTF-8. Check its encoding.") from None


def _is_refusal(data: dict[str, Any]) -> bool:
    match data:
        case {"status": str(status), "error": {"code": str(), "message": str()}}:
            return status in HTTP_STATUS
    return False


def _signed(
    method: str, url: str, headers: dict[str, str], raw: bytes | None, *, region: str
) -> dict[str, str]:
    """A stack is never open, so with no token the way in is the user's own AWS credentials."""
    import asyncio

    from intentmesh.aws.sigv4 import sign
    from intentmesh.ports.runtime import SecretMissing
    from intentmesh_core.catalogue.config import PeerAuth

    try:
        auth = PeerAuth(type="sigv4", region=region)
        return headers | asyncio.run(sign(method, url, headers, raw or b"", auth))
    except SecretMissing:
        raise unauthenticated("Give --token, or AWS credentials for a stack under IAM.") from None
