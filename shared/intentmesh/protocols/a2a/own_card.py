"""The mesh's own agent card, as one caller may see it."""

from functools import cache
from importlib.metadata import version as installed_version

from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.wire import Version
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller, Skill
from intentmesh_core.policy.trust import usable_skills

_EXAMPLES = 5
_MODES = ["text/plain", "application/json", "*/*"]


@cache
def _package_version() -> str:
    return installed_version("intentmesh")


def _skill(skill: Skill) -> Json:
    return {
        "id": skill.id,
        "name": skill.id,
        "description": skill.description or skill.id,
        "tags": skill.tags or [skill.id],
        "examples": skill.examples[:_EXAMPLES],
    }


def write_card(catalogue: Catalogue, caller: Caller | None, url: str, version: Version) -> Json:
    """Write the card. With no caller it has the address and auth schemes, but no skills.

    The card for 0.3 keeps the fields of 1.0, so a client of either version can read it.
    """
    needs_auth = bool(catalogue.callers)
    card: Json = {
        "name": catalogue.identity.agent_id,
        "description": "Routes each message to the best trusted agent, at most once.",
        "version": _package_version(),
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": spoken}
            for spoken in ("1.0", "0.3")
        ],
        "capabilities": {
            "streaming": True,
            "pushNotifications": False,
            "extendedAgentCard": needs_auth,
        },
        "defaultInputModes": _MODES,
        "defaultOutputModes": _MODES,
        "skills": [_skill(skill) for skill in usable_skills(catalogue, caller)] if caller else [],
    }
    if needs_auth:
        card["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        card["securityRequirements"] = [{"schemes": {"bearer": {"list": []}}}]
    if version == "0.3":
        card |= {"url": url, "protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"}
        card["supportsAuthenticatedExtendedCard"] = needs_auth
        if needs_auth:
            card["securitySchemes"]["bearer"] |= {"type": "http", "scheme": "bearer"}
            card["security"] = [{"bearer": []}]
    return card
