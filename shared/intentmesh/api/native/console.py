"""The console's static files, and the overviews that its views and the command line show."""

import hashlib
from functools import cache
from pathlib import Path

from pydantic import BaseModel, Field
from starlette.responses import Response

from intentmesh.admin.overview import inbox, peers, skills
from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh_core.catalogue.config import History
from intentmesh_core.model.errors import not_found

_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Overview(BaseModel, defer_build=True):
    operator: str = Field(description="Whose token this is.")
    callers: list[str]
    skills: list[str]
    history: History


class InboxQuery(BaseModel, defer_build=True, extra="forbid"):
    limit: int = Field(default=20, ge=0, le=inbox.COUNTED, description="Of each kind.")


@cache
def _files() -> dict[str, bytes]:
    folder = Path(__file__).parents[2] / "console"
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@cache
def _version() -> str:
    """Hash the files. The hash is in each file's URL, so a browser never mixes two releases."""
    return hashlib.sha256(b"".join(data for _, data in sorted(_files().items()))).hexdigest()[:12]


async def _page(request: ApiRequest) -> Response:
    # Link to the files by relative URLs, which work under any prefix that a proxy adds.
    folder = _version() if request.http.scope["path"].endswith("/") else f"mesh/{_version()}"
    page = _files()["index.html"].replace(b"{files}", folder.encode())
    return Response(
        page, headers=_SECURITY_HEADERS | {"Cache-Control": "no-cache"}, media_type="text/html"
    )


async def _file(request: ApiRequest) -> Response:
    name = request.path("name")
    media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
    if not media_type or name not in _files() or request.path("version") != _version():
        raise not_found("no_such_path", "This release of the console has no such file. Open /mesh.")
    caching = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(_files()[name], headers=_SECURITY_HEADERS | caching, media_type=media_type)


async def _overview(request: ApiRequest) -> Overview:
    catalogue = (await request.mesh.registry.latest()).catalogue
    return Overview(
        operator=request.caller.id,
        callers=sorted(catalogue.caller_by_id),
        skills=sorted(catalogue.offers),
        history=catalogue.history,
    )


async def _inbox(request: ApiRequest) -> inbox.OperatorInbox:
    return await inbox.inbox(request.mesh, request.caller, limit=request.query(InboxQuery).limit)


async def _peers(request: ApiRequest) -> peers.PeerTable:
    return await peers.listing(request.mesh, request.query(peers.PeerSearch))


async def _peer(request: ApiRequest) -> peers.PeerDetail:
    window = request.query(peers.TrafficPeriod).window
    return await peers.detail(request.mesh, request.caller, request.path("id"), window)


async def _skills(request: ApiRequest) -> skills.SkillList:
    return await skills.listing(request.mesh, request.query(skills.SkillSearch))


async def _skill(request: ApiRequest) -> skills.SkillDetail:
    return await skills.detail(request.mesh, request.path("id"))


ENDPOINTS = [
    Endpoint("GET", "/mesh", _page, access="public"),
    Endpoint("GET", "/mesh/", _page, access="public"),
    Endpoint("GET", "/mesh/{version}/{name:path}", _file, access="public"),
    Endpoint(
        "GET",
        "/v1/overview",
        _overview,
        "Show the mesh's callers and skills",
        "operator",
        reply=Overview,
    ),
    Endpoint(
        "GET",
        "/v1/overview/peers",
        _peers,
        "List peers with their condition and traffic",
        "operator",
        query=peers.PeerSearch,
        reply=peers.PeerTable,
    ),
    Endpoint(
        "GET",
        "/v1/overview/peers/{id}",
        _peer,
        "Show a peer with its condition, traffic and last failure",
        "operator",
        query=peers.TrafficPeriod,
        reply=peers.PeerDetail,
    ),
    Endpoint(
        "GET",
        "/v1/inbox",
        _inbox,
        "List all that waits for a person",
        "operator",
        query=InboxQuery,
        reply=inbox.OperatorInbox,
    ),
    Endpoint(
        "GET",
        "/v1/skills",
        _skills,
        "List or search the skills",
        "operator",
        query=skills.SkillSearch,
        reply=skills.SkillList,
    ),
    Endpoint(
        "GET",
        "/v1/skills/{id:path}",
        _skill,
        "Show a skill, its peers and the skills that it is confused with",
        "operator",
        reply=skills.SkillDetail,
    ),
]
