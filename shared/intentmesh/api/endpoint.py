"""How an endpoint is declared, the request that its handler gets, and JSON responses."""

import math
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from intentmesh.api.identity import Principal
from intentmesh.components.budgets.meters import Hold
from intentmesh.delegation.request import RequestContext
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.record import RequestOrigin
from intentmesh_core.model import limits
from intentmesh_core.model.addresses import in_networks
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import CURRENT_VERSION, Auth, Envelope, parse_envelope
from intentmesh_core.model.errors import MeshError, invalid, too_large, unauthenticated
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.tracing import read_context_headers, read_trace_headers
from intentmesh_core.model.validation import M, parse_model
from intentmesh_core.policy.users import user_of

# A body over this size counts against its caller's rate before it is read. A smaller one is parsed
# first, so that a repeat of a key can get its answer even when the caller is over its rate.
LARGE_BODY_BYTES = 64 * 1024
_HOST = re.compile(r"([a-z0-9._-]{1,253}|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")
_COMPRESSIONS = frozenset(("gzip", "x-gzip", "deflate", "br", "zstd", "compress"))


def respond(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A JSON response from a model, or from plain data that may hold models."""
    return Response(write_json(body), status, headers, "application/json")


def retry_headers(retry_after_s: float | None) -> dict[str, str]:
    return {} if retry_after_s is None else {"Retry-After": str(max(1, math.ceil(retry_after_s)))}


def respond_answer(answer: Answer) -> Response:
    return respond(answer, answer.http, retry_headers(answer.retry_after_s))


def respond_error(error: MeshError) -> Response:
    return respond_answer(Answer.refusal(error))


@dataclass(slots=True)
class ApiRequest:
    """An HTTP request, with its authenticated caller and the catalogue that applies to it."""

    http: Request
    headers: dict[str, str]  # names in lower case, repeats joined by commas
    mesh: Mesh
    catalogue: Catalogue
    principal: Principal | None  # None only where access is "public" or "optional"
    credential: str | None
    rate_hold: Hold | None = None  # set once a large body has been counted

    @property
    def caller(self) -> Caller:
        if self.principal is None:
            raise unauthenticated("Send a token: `Authorization: Bearer TOKEN`.")
        return self.principal.caller

    @property
    def user(self) -> str | None:
        """The forwarded user for whom a look-up is made, if the caller names one."""
        return user_of(self.headers.get("x-forwarded-token"))

    def path(self, name: str) -> str:
        """Return a path parameter."""
        return str(self.http.path_params[name])

    def query(self, model: type[M]) -> M:
        """Parse the query string. An empty parameter counts as absent."""
        given = {name: value for name, value in self.http.query_params.items() if value}
        return parse_model(model, given)

    async def body(self, limit: int = limits.BODY_BYTES) -> bytes:
        """Read the body, and refuse it as soon as it is known to exceed `limit` bytes."""
        body = await self._receive(limit)
        await self._wait_to_parse(body)
        return body

    async def _receive(self, limit: int) -> bytes:
        if self.headers.get("content-encoding", "").lower() in _COMPRESSIONS:
            message = "Content-Encoding: the mesh takes no compressed body. Send it as it is."
            raise MeshError("invalid", "compressed_body", message, http=415)
        declared = self.headers.get("content-length", "")
        size = int(declared) if declared.isdecimal() and len(declared) < 20 else 0
        chunks: list[bytes] = []
        if size <= limit:
            await self._count_if_large(size)
            size = 0
            async for chunk in self.http.stream():
                chunks.append(chunk)
                size += len(chunk)
                if size > limit:
                    break
                await self._count_if_large(size)
        if size > limit:
            raise too_large(f"The body is over the limit of {limit:,} bytes. Send a link to it.")
        return b"".join(chunks)

    async def _wait_to_parse(self, body: bytes) -> None:
        # Behind a gateway, each request has a process to itself.
        if self.principal and "intentmesh.until" not in self.http.scope:
            await self.mesh.budgets.pacer.before_parsing(self.caller.id, len(body))

    async def _count_if_large(self, size: int) -> None:
        """Raise if the caller is over its rate. A peer's result is never refused for that."""
        if size > LARGE_BODY_BYTES and self.principal and not self.rate_hold:
            is_result = "/v1/results/" in self.http.scope["path"] and "key" in self.http.path_params
            self.rate_hold = None if is_result else await self.mesh.budgets.admit(self.caller)

    async def json(self, limit: int = limits.BODY_BYTES, *, unparsed: Collection[str] = ()) -> Any:
        return read_json(await self.body(limit), unparsed=unparsed)

    async def parse(self, model: type[M]) -> M:
        return parse_model(model, await self.json())

    def envelope(self, data: Any, *, default_version: str = CURRENT_VERSION) -> Envelope:
        """Parse an envelope, and merge in the idempotency key and call chain from the headers."""
        headers = self.headers
        envelope = parse_envelope(data, default_version=default_version)
        changes: dict[str, Any] = {}
        keys = {headers.get("idempotency-key"), headers.get("x-idempotency-key")} - {None, ""}
        if keys:
            keys = {_header_key(key) for key in keys if key} | {envelope.idempotency_key} - {None}
            if len(keys) > 1:
                message = "idempotency_key: the body and the headers differ. Send one key."
                raise invalid("bad_envelope", message)
            given = {"intent": "-", "idempotency_key": keys.pop()}
            changes["idempotency_key"] = parse_model(Envelope, given).idempotency_key
        context, auth = read_context_headers(headers), envelope.auth
        if claims := self.principal and self.principal.hercules_claims:
            context["delegation_depth"] = max(context.get("delegation_depth", 0), claims.depth)
            context["root_request_id"] = claims.root_request_id or context.get("root_request_id")
        if context:
            passed = parse_model(Auth, context)
            merged = {
                "delegation_depth": max(auth.delegation_depth, passed.delegation_depth),
                "root_request_id": passed.root_request_id or auth.root_request_id,
                "chain": max(auth.chain, passed.chain, key=len),
            }
            changes["auth"] = auth.model_copy(update=merged)
        return envelope.model_copy(update=changes) if changes else envelope

    @property
    def public_url(self) -> str:
        """Where callers reach the mesh, with any stage and without a final slash."""
        if configured := self.catalogue.identity.public_url:
            return configured.rstrip("/")
        scope = self.http.scope
        scheme, host = scope["scheme"], self.headers.get("host", "")
        if self._is_from_trusted_proxy:  # of several values, only the last is the proxy's own
            proto, forwarded = (
                self.headers.get(f"x-forwarded-{name}", "").rpartition(",")[2].strip().lower()
                for name in ("proto", "host")
            )
            scheme = proto if proto in ("http", "https") else scheme
            host = forwarded if _HOST.fullmatch(forwarded) else host
        return f"{scheme}://{host}{scope.get('root_path', '')}"

    @property
    def _is_from_trusted_proxy(self) -> bool:
        proxies, client = self.catalogue.identity.trusted_proxies, self.http.scope.get("client")
        return bool(proxies and client and in_networks(client[0], proxies))

    def context(self) -> RequestContext:
        """Collect what a delegation needs to know about this request, apart from its envelope."""
        scope = self.http.scope
        until = scope.get("intentmesh.until")  # set behind a gateway, which has a time limit
        # Take the address for late results from the Host header only behind a gateway or a trusted
        # proxy, which vouches for it. Peers send their tokens there, so no caller may choose it.
        results_url = self.public_url
        if not (until or self.catalogue.identity.public_url or self._is_from_trusted_proxy):
            host, port = scope.get("server") or ("localhost", 80)
            results_url = f"{scope['scheme']}://{f'[{host}]' if ':' in host else host}:{port}"
        trace = read_trace_headers(self.headers)
        origin = RequestOrigin.model_validate({**trace, "public_url": results_url})
        return RequestContext(
            self.credential,
            origin,
            until,
            scope.get("intentmesh.work_until"),
            rate_hold=self.rate_hold,
        )


def _header_key(value: str) -> str:
    """Decode a key from a header, and strip the quotes that the Idempotency-Key draft adds."""
    key = value.encode("latin-1", "replace").decode(errors="backslashreplace")
    return key[1:-1] if len(key) > 2 and key[0] == key[-1] == '"' else key


# "optional": a credential is checked if one is sent. "public": none is looked at.
Access = Literal["public", "optional", "caller", "operator"]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One method on one path: its handler, who may call it, and its OpenAPI description."""

    method: str
    path: str
    # Returns a Response, or anything that `respond` takes. Raises MeshError to refuse.
    handler: Callable[[ApiRequest], Awaitable[object]]
    summary: str = ""  # empty: left out of the OpenAPI description
    access: Access = "caller"
    # These three only describe the call. The handler does its own parsing.
    body: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    reply: type[BaseModel] | None = None
    # Turns an error into a response. A protocol sets this to use its own error format.
    on_error: Callable[[MeshError], Response] = respond_error
