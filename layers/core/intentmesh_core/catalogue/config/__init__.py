"""The shape of mesh.yaml.

Each field's description is its documentation. `make docs` writes it to docs/config-keys.md, and to
mesh.schema.json for editors.
"""

from intentmesh_core.catalogue.config.callers import Caller, Identity, Oidc
from intentmesh_core.catalogue.config.credentials import AuthType, PeerAuth, SecretHeader, SecretRef
from intentmesh_core.catalogue.config.peers import PeerSpec, Skill, TokenPrices
from intentmesh_core.catalogue.config.section import Section
from intentmesh_core.catalogue.config.settings import (
    BreakerSettings,
    History,
    Policy,
    Router,
    ScoreWeights,
)

__all__ = [
    "AuthType",
    "BreakerSettings",
    "Caller",
    "History",
    "Identity",
    "Oidc",
    "PeerAuth",
    "PeerSpec",
    "Policy",
    "Router",
    "ScoreWeights",
    "SecretHeader",
    "SecretRef",
    "Section",
    "Skill",
    "TokenPrices",
]
