"""The ASGI app: routing, authentication and error handling for every endpoint."""

from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from intentmesh.api.access import credential_in, identify
from intentmesh.api.challenge import challenge
from intentmesh.api.endpoint import ApiRequest, Endpoint, respond, respond_error
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import SecretMissing
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.delivery.failures import own_fault, store_down
from intentmesh_core.model.errors import MeshError, forbidden, invalid, not_found
from intentmesh_core.policy.sign_in import scopes_to_ask_for

# Modules of this package, each with its `ENDPOINTS`.
AREAS = (
    "native.delegations",
    "native.service",
    "chat.endpoints",
    "a2a.endpoints",
    "mcp.endpoints",
    "hercules.endpoints",
    "native.health",
    "native.peers",
    "native.config",
    "native.corrections",
    "native.approvals",
    "native.history",
    "native.usage",
    "native.backlogs",
    "native.audit",
    "native.diagnosis",
    "native.console",
)


def endpoints_of(areas: Sequence[str] = AREAS) -> list[Endpoint]:
    return [each for area in areas for each in import_module(f"intentmesh.api.{area}").ENDPOINTS]


def _headers(scope: Scope) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


class _PathHandler:
    """The endpoints that share one path, by method."""

    def __init__(self, mesh: Mesh, methods: dict[str, Endpoint], may_open: bool) -> None:
        self._mesh, self._methods, self._may_open = mesh, methods, may_open
        self._empty_catalogue = Catalogue.model_construct()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._methods.get("GET" if scope["method"] == "HEAD" else scope["method"])
        if endpoint:
            headers = _headers(scope)
            http, credential = Request(scope, receive), credential_in(headers)
            request = ApiRequest(http, headers, self._mesh, self._empty_catalogue, None, credential)
            response = await self._handle_catching_errors(endpoint, request)
            if response.status_code == 401:
                problem = "invalid_token" if credential else None
                response.headers["WWW-Authenticate"] = challenge(request, problem)
        else:
            allowed = ", ".join(self._methods)
            error = MeshError("invalid", "wrong_method", f"Use {allowed} here.", http=405)
            response = respond_error(error)
            response.headers["Allow"] = allowed
        await response(scope, receive, send)

    async def _handle_catching_errors(self, endpoint: Endpoint, request: ApiRequest) -> Response:
        telemetry = self._mesh.telemetry
        try:
            return await self._handle(endpoint, request)
        except MeshError as error:
            telemetry.count("refusals", code=error.code)
            response = endpoint.on_error(error)
            if error.code == "not_admitted" and scopes_to_ask_for(request.catalogue):
                response.headers["WWW-Authenticate"] = challenge(request, "insufficient_scope")
            return response
        except StoreUnavailable as error:
            telemetry.log("store_unavailable", level="error", cause=str(error))
            return endpoint.on_error(store_down())
        except SecretMissing as error:
            telemetry.log("secret_missing", level="error", cause=str(error))
            message = "The mesh cannot read its key just now. Its log has the cause."
            return endpoint.on_error(MeshError("no_route", "no_mesh_key", message))
        except ClientDisconnect:
            return endpoint.on_error(invalid("disconnected", "The body did not arrive whole."))
        except Exception as error:
            telemetry.fault(error)
            return endpoint.on_error(own_fault())

    async def _handle(self, endpoint: Endpoint, request: ApiRequest) -> Response:
        mesh = self._mesh
        if endpoint.access != "public":
            request.catalogue = (await mesh.registry.current()).catalogue
            request.principal = await identify(
                mesh,
                request.catalogue,
                request.http.scope,
                request.headers,
                may_open=self._may_open,
            )
        if endpoint.access in ("caller", "operator"):
            caller = request.caller
            if endpoint.access == "operator" and not caller.is_operator:
                raise forbidden("operator_only", "This needs the token of an operator.")
        reply = await endpoint.handler(request)
        return reply if isinstance(reply, Response) else respond(reply)


async def _no_such_path(scope: Scope, receive: Receive, send: Send) -> None:
    error = not_found("no_such_path", "There is nothing at this path. See /openapi.json.")
    await respond_error(error)(scope, receive, send)


def _overloaded() -> MeshError:
    message = "The mesh is short of resources just now. Nothing ran. Send it again shortly."
    return MeshError("no_route", "overloaded", message, retry_after_s=1)


def create_app(
    mesh: Mesh,
    endpoints: Sequence[Endpoint] = (),
    *,
    areas: Sequence[str] = AREAS,
    may_open: bool = False,
) -> ASGIApp:
    """Build the app that serves `endpoints` and the endpoints of `areas`.

    Areas are imported lazily, one by one until a request's path is found, to start quickly.

    `may_open`: with no callers in the catalogue, let local programs in as an operator.
    """
    unloaded = list(areas)
    fixed_paths: dict[str, ASGIApp] = {}  # a look-up, where the router tries each pattern in turn

    def routes(declared: Sequence[Endpoint]) -> list[Route]:
        paths: dict[str, dict[str, Endpoint]] = defaultdict(dict)
        for endpoint in declared:
            paths[endpoint.path][endpoint.method] = endpoint
        handlers = {path: _PathHandler(mesh, methods, may_open) for path, methods in paths.items()}
        fixed_paths.update({path: each for path, each in handlers.items() if "{" not in path})
        return [Route(path, handler) for path, handler in handlers.items()]

    async def load_next_area(scope: Scope, receive: Receive, send: Send) -> None:
        if not unloaded:
            return await _no_such_path(scope, receive, send)
        try:
            router.routes += routes(endpoints_of(unloaded[:1]))
        except (OSError, ImportError) as error:  # as when the process is out of file descriptors
            mesh.telemetry.log("load_failed", level="error", area=unloaded[0], cause=str(error))
            return await respond_error(_overloaded())(scope, receive, send)
        del unloaded[0]
        return await router(scope, receive, send)

    router = Router(routes(endpoints), redirect_slashes=False, default=load_next_area)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_at_root = scope["type"] == "http" and not scope.get("root_path")
        handler = fixed_paths.get(scope["path"]) if is_at_root else None
        await (handler or router)(scope, receive, send)

    return app
