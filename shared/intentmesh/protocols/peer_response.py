"""A peer's HTTP response: the outcome for its status, and its error text with secrets removed."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import field
from typing import Any
from urllib.parse import quote

from intentmesh.net.exchange import HttpFailure, retry_after
from intentmesh.ports.immutable import immutable
from intentmesh.ports.transport import Reply
from intentmesh.protocols.aws_peers import aws_outcome
from intentmesh_core.catalogue.config import AuthType
from intentmesh_core.model.decimals import parsed
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.outcomes import Outcome

MESSAGE_CHARS = 500
REDACTED = "[redacted]"
_BEARER = re.compile(r"(?<=[Bb]earer )[\w.~+/=-]{16,}")


def spellings(credentials: Iterable[str]) -> list[str]:
    """Each credential as it is, and as a peer may quote it in a URL or in JSON. Longest first."""
    found = set()
    for secret in filter(None, credentials):
        in_json = json.dumps(secret)[1:-1]
        in_urls = quote(secret), quote(secret, safe="")
        found |= {secret, in_json, in_json.replace("/", "\\/"), *in_urls}
    return sorted(found, key=len, reverse=True)


def redactor(credentials: Iterable[str]) -> Callable[[str], str]:
    """A function that redacts these credentials from a text."""
    secrets = spellings(credentials)

    def redact(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, REDACTED)
        return text

    return redact


def redact_json(value: Any, redact_text: Callable[[str], str]) -> Any:
    """Redact every string in a JSON value, the names of its fields too."""
    value = parsed(value)
    if isinstance(value, dict):
        return {redact_text(name): redact_json(part, redact_text) for name, part in value.items()}
    if isinstance(value, list):
        return [redact_json(part, redact_text) for part in value]
    return redact_text(value) if isinstance(value, str) else value


def scrub(text: str, credentials: Iterable[str] = ()) -> str:
    """Return a peer's text as one short printable line, with credentials redacted."""
    text = redactor(credentials)(text)
    # Redact any other bearer token. For a result that is posted later, the token is not known.
    start = _BEARER.sub(REDACTED, text[:MESSAGE_CHARS])
    shown = "".join(char if char.isprintable() else " " for char in start)
    return " ".join(shown.split()) + ("…" if len(text) > MESSAGE_CHARS else "")


def error_text(error: Any) -> str:
    """Return the message of an error, which may be a string or an object that contains one."""
    if isinstance(error, dict):
        texts = (error_text(error.get(key)) for key in ("message", "error", "detail", "title"))
        return next(filter(None, texts), "")
    return error if isinstance(error, str) else ""


def read_reply_json(
    raw: bytes | str, what: str = "The reply", unparsed: Collection[str] = ()
) -> Any:
    """Parse a peer's JSON, or raise `HttpFailure`."""
    try:
        return read_json(raw, what, unparsed)
    except MeshError as error:
        outcome: Outcome = "too_large" if error.code == "too_large" else "malformed"
        raise HttpFailure(outcome, error.message) from None


@immutable
class PeerResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes
    received_at: float
    auth_type: AuthType
    credentials: tuple[str, ...] = field(repr=False)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self, unparsed: Collection[str] = ()) -> Any:
        """Parse the body as JSON, or raise `HttpFailure`."""
        return read_reply_json(self.body, unparsed=unparsed)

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
        """Return the failed `Reply` for a status other than 2xx."""
        may_retry = self.status in (429, 503)
        retry_after_s = retry_after(self.headers, self.received_at) if may_retry else None
        if 300 <= self.status < 400:
            detail = "Redirects are not followed: give the peer's final address."
        else:
            detail = error_text(self.json_object()) or self.body.decode(errors="replace")
        message = self.scrub(f"HTTP {self.status}: {detail}" if detail else f"HTTP {self.status}.")
        return Reply(self._outcome(retry_after_s), message=message, retry_after_s=retry_after_s)

    def _outcome(self, retry_after_s: float | None) -> Outcome:
        if self.auth_type == "sigv4" and (outcome := aws_outcome(self.status, self.headers)):
            return outcome
        match self.status:
            case 429:
                return "busy"
            case 503 if retry_after_s is not None:
                return "unavailable"
            case 502 | 503 | 504:  # a proxy may send these after forwarding the request
                return "lost"
            case 401 if self.auth_type == "forward":  # the credential was the caller's
                return "declined"
            case 401 | 405 | 407:  # the peer's fault, since no request can cause these
                return "failed"
            case 403 | 404 | 408 | 410:  # may be specific to this peer, so another may succeed
                return "error"
        by_class: dict[int, Outcome] = {4: "declined", 5: "failed"}
        return by_class.get(self.status // 100, "malformed")
