"""How an HTTP exchange ends: with a reply, or with a failure that says whether it was sent."""

import math
import re
import string
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import quote

from intentmesh_core.model import limits
from intentmesh_core.model.outcomes import Outcome

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_UNESCAPED = string.punctuation.replace("%", "")


class HttpReply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # looked up in any letter case
    body: bytes


class HttpFailure(Exception):
    """No usable reply. The message holds no URL and nothing that the other side wrote."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.outcome: Outcome = outcome
        self.message = message


def reply_too_large() -> HttpFailure:
    return HttpFailure(
        "too_large",
        f"The reply is larger than the limit of {limits.REPLY_BYTES // limits.MIB} MiB. "
        "Return a link to it instead.",
    )


def media_type(headers: Mapping[str, str]) -> str:
    """The Content-Type without its parameters, in lower case. Empty when there is none."""
    found = _MEDIA_TYPE.match(headers.get("Content-Type", ""))
    return found[0].lower() if found else ""


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds that Retry-After asks for, as a number or as a date. None if it has neither."""
    value = headers.get("Retry-After", "")
    try:
        seconds = float(value)
    except ValueError:
        try:
            when = parsedate_to_datetime(value)
        except (ValueError, OverflowError):
            return None
        seconds = when.replace(tzinfo=when.tzinfo or UTC).timestamp() - now
    return min(max(seconds, 0), limits.TIMEOUT_S) if math.isfinite(seconds) else None


def header_text(value: str) -> str:
    """Printable ASCII stays as it is. Any other value is percent-encoded as UTF-8."""
    if value.isascii() and value.isprintable():
        return value
    return quote(value, safe=_UNESCAPED, errors="replace")
