"""Finding and reading a peer's agent card."""

from typing import Any
from urllib.parse import urljoin, urlsplit

from intentmesh.net.client import HttpFailure
from intentmesh.net.mesh_address import LOOPBACK_HOSTS
from intentmesh.ports.transport import Discovery
from intentmesh.protocols.a2a.parts import Fields, Json
from intentmesh.protocols.a2a.wire import CARD_PATH, Malformed, version_of
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import scrub
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.addresses import check_url, is_listed, origin
from intentmesh_core.model.config_values import url_problem
from intentmesh_core.model.errors import MeshError, forbidden, invalid
from intentmesh_core.model.validation import parse_model

_PATHS = (CARD_PATH, "/.well-known/agent.json")  # the second path is from A2A 0.2
_URL_CHARS = 2048

_CARD = Fields(
    description=object,
    name=str,
    url=str,
    protocolVersion=str,
    preferredTransport=str,
    supportedInterfaces=list,
    additionalInterfaces=list,
    skills=list,
)
_INTERFACE = Fields(url=str, protocolBinding=str, transport=str, protocolVersion=str, tenant=str)
_SKILL = Fields(id=str, name=str, description=str, examples=list, tags=list)


def _is_card_url(url: str) -> bool:
    return urlsplit(url).path.endswith(".json")


def _path(url: str) -> str:
    return urlsplit(url).path.rstrip("/")


def _card_urls(url: str) -> dict[str, bool]:
    """Map each URL to try to whether it is at the host's root, where the card may be another's."""
    if _is_card_url(url):
        return {url: False}
    parts, path = urlsplit(url), _path(url)
    urls = {parts._replace(path=path + name, fragment="").geturl(): False for name in _PATHS}
    if path:
        urls[url] = False
        urls |= {parts._replace(path=name, fragment="").geturl(): True for name in _PATHS}
    return urls


async def discover(http: PeerHttp, peer: Peer, catalogue: Catalogue) -> Discovery:
    causes = []
    for url, at_root in _card_urls(peer.url).items():
        try:
            headers = {"Accept": "application/json"}
            response = await http.request(peer, catalogue, "GET", url, headers=headers)
        except HttpFailure as failure:
            causes.append(failure.message)
            break
        data = response.json_object() if response.ok else {}
        if "name" in data or "skills" in data:
            card = read_card(data, url, peer, catalogue)
            endpoint = card.discovered["endpoint"]
            if not at_root or _path(endpoint) == _path(peer.url):
                return card
        elif response.ok:
            causes.append("The reply is not an agent card: a JSON object with a name and skills.")
        else:
            causes.append(response.failure().message)
            if response.status >= 500 or response.status == 429:
                break
    raise invalid(
        "discovery_failed",
        f"The agent card of {peer.id!r} could not be read. {causes[0].rstrip('.')}. "
        "Its url must be the agent's base address, or its card's.",
    )


def read_card(data: Any, found_at: str, peer: Peer, catalogue: Catalogue) -> Discovery:
    """Read a card's skills and endpoint, or raise `MeshError` if the card cannot be used."""
    try:
        card = _CARD.read(data, "card")
        discovered = _endpoint(card, found_at, peer, catalogue)
        skills = [_skill(skill) for skill in card.get("skills", ())]
        if not (skills or peer.skills or any(each.get("url") for each in _interfaces(card))):
            message = "It names no endpoint and lists no skills. Set both in the card."
            raise invalid("no_endpoint", message)
        if not skills and all(skill.id == peer.id for skill in peer.skills):
            skills = [_whole_agent(card, peer)]
    except Malformed as error:
        raise invalid("bad_card", f"The agent card of {peer.id!r} is not valid. {error}") from None
    except MeshError as error:
        message = f"The agent card of {peer.id!r} cannot be used. {error.message}"
        raise MeshError(error.status, error.code, message, http=error.http) from None
    capabilities = data.get("capabilities")
    if isinstance(capabilities, dict) and capabilities.get("streaming") is True:
        discovered["streaming"] = "true"
    if required := _required_extensions(capabilities):
        discovered["required_extensions"] = required
    return Discovery(scrub(card.get("name", "")), skills, discovered)


def _required_extensions(capabilities: Any) -> str:
    listed = capabilities.get("extensions") if isinstance(capabilities, dict) else None
    names = [
        repr(str(each.get("uri"))[:200])
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, dict) and each.get("required") is True
    ]
    return ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")


def _whole_agent(card: Json, peer: Peer) -> Skill:
    """The one skill of an agent whose card lists none. It has the peer's id."""
    description = card.get("description")
    described = {"description": description} if isinstance(description, str) else {}
    return _skill({"id": peer.id, "name": card.get("name"), **described})


def _skill(data: Any) -> Skill:
    skill = _SKILL.read(data, "card.skills")
    name = skill.get("name", "")
    fields = {
        "id": (skill.get("id") or name).strip(),
        "description": skill.get("description") or name,
    }
    for field in ("examples", "tags"):
        if texts := [text for text in skill.get(field, ()) if isinstance(text, str) and text]:
            fields[field] = texts
    try:
        return parse_model(Skill, fields)
    except MeshError as error:
        raise Malformed(f"card.skills.{error.message}") from None


def _interfaces(card: Json) -> list[Json]:
    """List the card's interfaces from the fields of both versions, the preferred one first."""
    legacy = {"url": card.get("url"), "transport": card.get("preferredTransport")}
    has_legacy = "url" in card or not card.get("supportedInterfaces")
    listed = [(each, "1.0") for each in card.get("supportedInterfaces", ())]
    listed += [
        (each, "0.3") for each in [legacy] * has_legacy + card.get("additionalInterfaces", [])
    ]
    interfaces = []
    for data, default_version in listed:
        given = _INTERFACE.read(data, "card.supportedInterfaces")
        binding = given.get("protocolBinding") or given.get("transport") or "JSONRPC"
        version = given.get("protocolVersion") or card.get("protocolVersion") or default_version
        interfaces.append(given | {"binding": binding, "version": version})
    return interfaces


def _endpoint(card: Json, found_at: str, peer: Peer, catalogue: Catalogue) -> dict[str, str]:
    interfaces = _interfaces(card)
    json_rpc = [each for each in interfaces if each["binding"].upper() in ("JSONRPC", "JSON-RPC")]
    if not json_rpc:
        offered = scrub(", ".join(each["binding"] for each in interfaces))
        message = f"It offers only {offered}, and the mesh speaks JSON-RPC. Enable that binding."
        raise invalid("unsupported_transport", message)
    refusals = []
    for interface in json_rpc:
        try:
            version = version_of(interface["version"])
            if version is None:
                named = scrub(interface["version"])
                message = f"Its protocol version is {named}, and the mesh speaks 1.0 and 0.3."
                raise invalid("unsupported_version", message)
            url = _endpoint_url(interface.get("url", ""), found_at, peer, catalogue)
        except MeshError as refusal:
            refusals.append(refusal)
            continue
        tenant = {"tenant": interface["tenant"][:_URL_CHARS]} if interface.get("tenant") else {}
        return {"endpoint": url, "version": version, **tenant}
    raise refusals[0]


def _is_listen_address(url: str, peer_url: str) -> bool:
    """Whether a card names where its agent listens, which is not where the mesh reaches it.

    Agents do so by default, and are then put in a container or behind a proxy.
    """
    named, given = urlsplit(url), urlsplit(peer_url)
    if named.hostname in ("0.0.0.0", "::"):
        return True
    if named.hostname in LOOPBACK_HOSTS:
        return given.hostname not in LOOPBACK_HOSTS or named.port == given.port
    return named.hostname == given.hostname and (named.scheme, given.scheme) == ("http", "https")


def _endpoint_url(url: str, found_at: str, peer: Peer, catalogue: Catalogue) -> str:
    if not url:
        if _path(peer.url) and not _is_card_url(peer.url) and found_at != peer.url:
            return peer.url
        message = (
            "It names no endpoint: its `url` is empty or missing. Set it in the card, or give the "
            "endpoint's full address as the peer's url."
        )
        raise invalid("no_endpoint", message)
    if url.startswith("/") and not url.startswith("//"):
        url = urljoin(found_at, url)
    if problem := url_problem(url) or (len(url) > _URL_CHARS and "is too long"):
        raise invalid("bad_url", f"Its endpoint {problem}.")
    allowed = catalogue.policy.allow_origins
    if _is_listen_address(url, peer.url) and not is_listed(url, allowed):
        given = urlsplit(peer.url)
        url = urlsplit(url)._replace(scheme=given.scheme, netloc=given.netloc).geturl()
    if is_listed(url, [peer.url]):
        # Carry the query of the peer's url over to the endpoint, as it may be a key or a tenant.
        parts = urlsplit(url)
        return parts._replace(query=parts.query or urlsplit(peer.url).query).geturl()
    try:
        check_url(url, allowed)
    except MeshError as error:
        message = f"Its endpoint is on another origin than its url, and {error.message}"
        raise forbidden(error.code, message) from None
    if peer.auth.type != "none" and not is_listed(url, allowed):
        raise forbidden(
            "address_not_allowed",
            f"Its endpoint is on another origin, {origin(url)[:200]}, which would get the peer's "
            "credentials. An operator can add that origin to policy.allow_origins.",
        )
    return url
