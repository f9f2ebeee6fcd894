"""The Python SDK: clients that delegate, and an agent that takes delegations."""

from intentmesh.sdk.agent import Agent
from intentmesh.sdk.blocking import Client
from intentmesh.sdk.client import AsyncClient
from intentmesh.sdk.context import Context
from intentmesh.sdk.results import (
    Cancelled,
    ConfirmationRequired,
    Conflict,
    DelegationError,
    InProgress,
    InputRequired,
    Invalid,
    NoRoute,
    PeerError,
    Rejected,
    Result,
    SchemaMismatch,
    Timeout,
    Unknown,
)
from intentmesh.sdk.serving.skills import Accepted, NotStarted, SkillError
from intentmesh.sdk.streams import Stream
from intentmesh_core.delivery.events import AttemptStarted, Delta, Progress
from intentmesh_core.model.answer import Answer, Choice, Decision

__all__ = [
    "Accepted",
    "Agent",
    "Answer",
    "AsyncClient",
    "AttemptStarted",
    "Cancelled",
    "Choice",
    "Client",
    "ConfirmationRequired",
    "Conflict",
    "Context",
    "Decision",
    "DelegationError",
    "Delta",
    "InProgress",
    "InputRequired",
    "Invalid",
    "NoRoute",
    "NotStarted",
    "PeerError",
    "Progress",
    "Rejected",
    "Result",
    "SchemaMismatch",
    "SkillError",
    "Stream",
    "Timeout",
    "Unknown",
]
