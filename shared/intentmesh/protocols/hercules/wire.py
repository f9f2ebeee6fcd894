"""What both directions of the Hercules protocol share: its paths and its way of writing values."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from intentmesh_core.model.decimals import RawJson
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
        """Tell 19.90 from 19.9 in the payload, because the peer gets each as it was sent."""
        base, numbers = super().fingerprint(), set[str]()
        if self.payload_as_sent and isinstance(self.payload_to_write, dict | list | RawJson):
            json.loads(
                self.payload_as_sent, parse_float=numbers.add, parse_int=len, object_hook=len
            )
        if all(number == repr(float(number)) for number in numbers):
            return base
        return short_digest(f"{rounded(base)}{self.payload_as_sent}".encode())


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def any_case(data: Any, names: Iterable[str]) -> Any:
    """Respell an object's keys as in `names`, since Hercules ignores the case of keys."""
    if not isinstance(data, dict):
        return data
    spelling = {name.lower(): name for name in names}
    return {spelling.get(key.lower(), key): value for key, value in data.items()}
