"""What a peer says: what its HTTP status proves, and its words made safe to pass on."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from intentmesh.net.exchange import HttpFailure, retry_after
from intentmesh.ports.transport import Reply
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.outcomes import Outcome

MESSAGE_CHARS = 500
_REDACTED = "[redacted]"
_BEARER = re.compile(r"(?<=[Bb]earer )[\w.~+/=-]{16,}")


def scrub(text: str, credentials: Iterable[str] = ()) -> str:
    """A peer's words as one short printable line, without any credential that it was sent."""
    for secret in sorted(filter(None, credentials), key=len, reverse=True):
        # The peer may quote it inside a URL or JSON, where punctuation is escaped.
        in_json = json.dumps(secret)[1:-1]
        in_urls = quote(secret), quote(secret, safe="")
        for spelling in (secret, in_json, in_json.replace("/", "\\/"), *in_urls):
            text = text.replace(spelling, _REDACTED)
    start = _BEARER.sub(_REDACTED, text[:MESSAGE_CHARS])  # as in a result that is posted later
    shown = "".join(char if char.isprintable() else " " for char in start)
    return " ".join(shown.split()) + ("…" if len(text) > MESSAGE_CHARS else "")


def error_text(error: Any) -> str:
    """The words in an error as agents commonly write one: a string, or an object around one."""
    if isinstance(error, dict):
        said = (error_text(error.get(key)) for key in ("message", "error", "detail", "title"))
        return next(filter(None, said), "")
    return error if isinstance(error, str) else ""


def read_reply_json(raw: bytes, what: str = "The reply") -> Any:
    """A peer's JSON, or `HttpFailure`."""
    try:
        return read_json(raw, what)
    except MeshError as error:
        outcome: Outcome = "too_large" if error.code == "too_large" else "malformed"
        raise HttpFailure(outcome, error.message) from None


@dataclass(frozen=True, slots=True)
class PeerResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes
    received_at: float
    forwarded: bool  # the credential was the caller's, so a 401 is the caller's fault
    credentials: tuple[str, ...] = field(repr=False)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        """The body as JSON, or `HttpFailure`."""
        return read_reply_json(self.body)

    def json_object(self) -> dict[str, Any]:
        """The body if it is a JSON object, else an empty one."""
        try:
            data = self.json()
        except HttpFailure:
            return {}
        return data if isinstance(data, dict) else {}

    def scrub(self, text: str) -> str:
        return scrub(text, self.credentials)

    def failure(self) -> Reply:
        """What a status other than 2xx proves."""
        later = self.status in (429, 503)
        retry_after_s = retry_after(self.headers, self.received_at) if later else None
        if 300 <= self.status < 400:
            said = "Redirects are not followed: give the peer's final address."
        else:
            said = error_text(self.json_object()) or self.body.decode(errors="replace")
        message = self.scrub(f"HTTP {self.status}: {said}" if said else f"HTTP {self.status}.")
        return Reply(self._outcome(retry_after_s), message=message, retry_after_s=retry_after_s)

    def _outcome(self, retry_after_s: float | None) -> Outcome:
        match self.status:
            case 429:
                return "busy"
            case 503 if retry_after_s is not None:
                return "unavailable"
            case 502 | 503 | 504:  # a proxy says these after it has forwarded the request
                return "lost"
            case 401 if self.forwarded:
                return "declined"
            case 401 | 405 | 407:  # nothing that a caller sends can cause these
                return "failed"
            case 403 | 404 | 408 | 410:  # about this peer as much as the payload: another may do
                return "error"
        by_class: dict[int, Outcome] = {4: "declined", 5: "failed"}
        return by_class.get(self.status // 100, "malformed")
