"""What both directions of the Hercules protocol share: its paths and its way of writing values."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope, rounded

VERSION = "1.0"
INTENT_PATH = "/api/mesh/intent"
MANIFEST_PATH = "/agent.manifest.json"
HEALTH_PATH = "/api/health"


class HerculesEnvelope(Envelope):
    """A Hercules caller's request. Its payload is opaque, so a Hercules peer gets it as sent."""

    payload_as_sent: str | None = Field(default=None, exclude=True, repr=False)

    def fingerprint(self) -> str:
        """A peer gets 19.90 and 19.9 as they were sent, so they are two requests."""
        usual, numbers = super().fingerprint(), list[str]()
        if self.payload_as_sent and isinstance(self.payload, dict | list):
            json.loads(self.payload_as_sent, parse_float=numbers.append, parse_int=str)
        if all(number == repr(float(number)) for number in numbers):
            return usual
        return short_digest(f"{rounded(usual)}{self.payload_as_sent}".encode())


def embed(value: Any) -> str:
    """Hercules carries only strings: text as it is, and anything else as JSON inside one."""
    return value if isinstance(value, str) else write_json(value).decode()


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def any_case(data: Any, names: Iterable[str]) -> Any:
    """An object with these keys in their own spelling, as Hercules reads keys in any case."""
    if not isinstance(data, dict):
        return data
    spelling = {name.lower(): name for name in names}
    return {spelling.get(key.lower(), key): value for key, value in data.items()}
