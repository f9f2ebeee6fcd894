"""Formats text for a terminal. Control characters are escaped, since peers write much of it."""

import re
from datetime import datetime

# Control characters, which start escapes and rewrite lines; marks that reorder text; and lone
# surrogates, which cannot be encoded.
_OTHERS = "\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_CONTROL = re.compile(f"[\x00-\x1f{_OTHERS}]")
_CONTROL_IN_LINES = re.compile(f"[\x00-\x08\x0b-\x1f{_OTHERS}]")  # all but tab and newline
_CELL_CHARS = 80


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def clean(value: object) -> str:
    """One line of plain text, in which anything that a terminal would act on is escaped."""
    return _CONTROL.sub(_escaped, str(value))


def clean_lines(text: str) -> str:
    return _CONTROL_IN_LINES.sub(_escaped, text.replace("\r\n", "\n"))


def clean_json(text: str) -> str:
    """Escape control characters in JSON's own syntax, so that the value stays the same."""
    return _CONTROL_IN_LINES.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def brief(text: str) -> str:
    """The start of a text on one line, short enough for a table's cell."""
    line = " ".join(text.split())
    return line if len(line) <= _CELL_CHARS else line[: _CELL_CHARS - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def usd(amount: float | None) -> str:
    return "-" if amount is None else "$" + f"{amount:,.9f}".rstrip("0").rstrip(".")


def local_time(iso: str) -> str:
    """A time from the mesh, in the user's time zone."""
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M:%S}"
