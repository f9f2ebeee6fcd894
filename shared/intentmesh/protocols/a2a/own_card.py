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
def _release() -> str:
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
    """A stranger's card says where the mesh is and how to sign in, and lists no skills.

    The card for 0.3 keeps the fields of 1.0, so a client of either version can read it.
    """
    guarded = bool(catalogue.callers)
    card: Json = {
        "name": catalogue.identity.agent_id,
        "description": "Routes each message to the best trusted agent, at most once.",
        "version": _release(),
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": spoken}
            for spoken in ("1.0", "0.3")
        ],
        "capabilities": {
            "streaming": False,
            "pushNotifications": False,
            "extendedAgentCard": guarded,
        },
        "defaultInputModes": _MODES,
        "defaultOutputModes": _MODES,
        "skills": [_skill(skill) for skill in usable_skills(catalogue, caller)] if caller else [],
    }
    if guarded:
        card["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
        card["securityRequirements"] = [{"schemes": {"bearer": {"list": []}}}]
    if version == "0.3":
        card |= {"url": url, "protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"}
        card["supportsAuthenticatedExtendedCard"] = guarded
        if guarded:
            card["securitySchemes"]["bearer"] |= {"type": "http", "scheme": "bearer"}
            card["security"] = [{"bearer": []}]
    return card
