"""A Hercules manifest: reading an agent's, and writing the mesh's own."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from intentmesh.ports.transport import Discovery
from intentmesh.protocols.hercules.wire import HEALTH_PATH, VERSION, any_case
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model import limits
from intentmesh_core.model.addresses import is_listed
from intentmesh_core.model.config_values import AgentId, SkillId, Text, Texts
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.validation import parse_model


class _ManifestModel(BaseModel):
    """Keys are read in any case. Unknown keys are ignored, and null means absent."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        names = (field.alias or name for name, field in cls.model_fields.items())
        return {key: value for key, value in any_case(data, names).items() if value is not None}


class Capability(_ManifestModel):
    name: SkillId
    description: Text = ""
    phrase_receivers: Texts = []


class Manifest(_ManifestModel):
    """The fields that routing uses. `trustMetadata` is ignored, as no agent sets its own trust."""

    agent_id: AgentId = Field(alias="agentId")
    display_name: str = Field(default="", alias="displayName")
    endpoint: str = ""
    transport: str = "http"
    health: str = ""
    capabilities: list[Capability] = Field(default=[], max_length=limits.SKILLS, fail_fast=True)
    supported_protocol_versions: Texts = []

    def discovery(self, url: str) -> Discovery:
        """Describe the agent at `url`. A health URL on another origin is dropped."""
        skills = {
            capability.name: Skill(
                id=capability.name,
                description=capability.description,
                keywords=[phrase for phrase in capability.phrase_receivers if phrase.strip()],
            )
            for capability in self.capabilities
        }
        return Discovery(
            name=self.display_name[: limits.ID_CHARS],
            skills=list(skills.values()),
            discovered={"agent_id": self.agent_id},
            health_url=self.health if is_listed(self.health, [url]) else None,
        )


def read_manifest(data: Any) -> Manifest:
    """Check decoded JSON, or raise `MeshError`."""
    manifest = parse_model(Manifest, data, code="bad_manifest")
    if manifest.transport.lower() not in ("http", ""):
        raise invalid(
            "unsupported_transport",
            f"transport: {manifest.transport[:20]!r} is not supported. Serve the agent over http.",
        )
    versions = manifest.supported_protocol_versions
    if versions and not any(version.partition(".")[0] == "1" for version in versions):
        raise invalid(
            "unsupported_version", f"supported_protocol_versions: must include {VERSION!r}."
        )
    return manifest


def write_manifest(
    agent_id: str, base_url: str, skills: Iterable[Skill], now: float
) -> dict[str, Any]:
    return {
        "agentId": agent_id,
        "version": "1.0.0",
        "displayName": agent_id,
        "description": "Routes each request to the best trusted agent, at most once.",
        "endpoint": base_url,
        "transport": "http",
        "auth": {"type": "apikey", "header": "X-Api-Key"},
        "capabilities": [
            {
                "name": skill.id,
                "description": skill.description,
                "phrase_receivers": skill.keywords,
                "tools": None,
            }
            for skill in skills
        ],
        "models": {"primary": "", "fallback": []},
        "health": base_url + HEALTH_PATH,
        "tags": None,
        "supported_protocol_versions": [VERSION],
        "resourceLimits": None,
        "trustMetadata": None,
        "skills": [],
        "generatedAt": datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0Z"),
    }
