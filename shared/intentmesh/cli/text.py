"""Peers and callers write much of what the terminal shows, so none of it may act on it."""

import re
from datetime import datetime

# Control characters, which start escapes and rewrite lines; marks that reorder text; and lone
# surrogates, which cannot be encoded.
_OTHERS = "\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_ACTIVE = re.compile(f"[\x00-\x1f{_OTHERS}]")
_ACTIVE_IN_LINES = re.compile(f"[\x00-\x08\x0b-\x1f{_OTHERS}]")  # all but tab and newline


def _spelt(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def clean(value: object) -> str:
    """One line of plain text, in which anything that a terminal would act on is spelt out."""
    return _ACTIVE.sub(_spelt, str(value))


def clean_lines(text: str) -> str:
    return _ACTIVE_IN_LINES.sub(_spelt, text.replace("\r\n", "\n"))


def clean_json(text: str) -> str:
    """Spelt out in JSON's own way, so that it is still the same JSON."""
    return _ACTIVE_IN_LINES.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def usd(amount: float | None) -> str:
    return "-" if amount is None else "$" + f"{amount:,.9f}".rstrip("0").rstrip(".")


def moment(iso: str) -> str:
    """A time from the mesh, in the user's time zone."""
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M:%S}"
