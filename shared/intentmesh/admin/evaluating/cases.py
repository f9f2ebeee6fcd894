"""Files of test cases for matching: JSON Lines, a JSON array, or CSV with a header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.model import limits
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.validation import nearest

# In order of preference.
_TEXT_NAMES = ("text", "request", "query", "utterance", "prompt", "input")
_SKILL_NAMES = ("skill", "intent", "expected", "label", "category")
_DIALOGUE_NAMES = ("dialogue", "dialog")
_OUT_OF_SCOPE = ("", "null", "none", "oos", "out of scope", "no match")
_HEADER_WITHIN = 20  # rows, for a title or notes above it
_LONGEST_SHOWN = 60
# Recognises JSON, without matching a CSV title in brackets or a line of a quoted cell.
_JSON = re.compile(r'\A\s*(\{|\[\s*[{\[\]"])|^\{"(?!")|^\[\s*\{\s*"(?!")', re.MULTILINE)
_FENCE = re.compile(r"\A\s*```.*|^```\s*\Z", re.MULTILINE)  # around text copied from Markdown
_RULE = re.compile(r"[\s:]*---[\s:-]*")  # under the header of a Markdown table


class Case(NamedTuple):
    text: str
    skill: str | None  # None: no skill should match
    # For a turn of a conversation.
    dialogue: str | None = None  # the same for all its turns
    reply: str = ""  # the peer's answer to this turn
    accept: tuple[str, ...] = ()  # other skills that would be right


class _Row(NamedTuple):
    at: int | str
    text: Any
    skill: Any
    fields: dict[str, Any]  # all of them, by their normalised names


class _CaseError(Exception):
    def __init__(self, at: int | str, message: str) -> None:
        self.at, self.message = at, message  # a line, or a case's place in an array


def read_cases(raw: bytes, name: str, catalogue: Catalogue) -> list[Case]:
    """Raises `MeshError` with the file's name, the line and the fix."""
    try:
        content = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise invalid("bad_cases", f"{name}:{line}: not UTF-8. Save the file as UTF-8.") from None
    content = _FENCE.sub(lambda fence: "\n" * fence[0].count("\n"), content)
    rows = _json_rows if _JSON.search(content[:4096]) else _csv_rows
    try:
        cases = [_case(row, catalogue) for row in rows(content)]
    except _CaseError as error:
        raise invalid("bad_cases", f"{name}:{error.at}: {error.message}") from None
    if not cases:
        raise invalid("bad_cases", f"{name}: there are no cases in it. Add some.")
    return cases


def _normalise(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.casefold())).strip()


def _columns(names: Sequence[str]) -> tuple[int, int] | None:
    plain = [_normalise(name) for name in names]
    text, skill = ([plain.index(n) for n in ns if n in plain] for ns in (_TEXT_NAMES, _SKILL_NAMES))
    return (text[0], skill[0]) if text and skill else None


def _json_rows(content: str) -> Iterator[_Row]:
    for at, entry in _json_entries(content):
        columns = _columns(list(entry)) if isinstance(entry, dict) else None
        if not columns:
            shape = '{"text": "...", "skill": "..."}'
            raise _CaseError(at, f'a case must be {shape}, with "skill": null if none fits.')
        values = list(entry.values())
        text, skill = values[columns[0]], values[columns[1]]
        if isinstance(skill, float):  # 1.10 and 1.1 are two ids, and one number
            raise _CaseError(at, "the skill is a number. Put it in quotes.")
        yield _Row(at, text, skill, dict(zip(map(_normalise, entry), values, strict=True)))


def _json_entries(content: str) -> Iterator[tuple[int | str, Any]]:
    if content.lstrip().startswith("["):
        for place, entry in enumerate(_read(content, 1), 1):
            yield f" case {place}", entry
        return
    for number, line in enumerate(re.split(r"\r\n|\r|\n", content), 1):
        if line.strip():
            yield number, _read(line, number)


def _read(text: str, first_line: int) -> Any:
    try:
        return read_json(text, "it")
    except MeshError as error:
        within = re.search(r"line ([0-9]+) (?=column)", error.message)
        line = first_line + (int(within[1]) - 1 if within else 0)
        cause = error.message.replace(within[0], "") if within else error.message
        raise _CaseError(line, f"{cause} Write one JSON object a line, or one array.") from None


def _csv_rows(content: str) -> Iterator[_Row]:
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(content, newline=""),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=True,
        )
        try:
            header = next(filter(_columns, islice(reader, _HEADER_WITHIN)), [])
        except csv.Error:  # as quoted cells give under the wrong delimiter
            continue
        if columns := _columns(header):
            break
    else:
        raise _CaseError(
            1, "no header names the columns. Start the file with the row `text,skill`."
        )
    line, names = reader.line_num + 1, list(map(_normalise, header))
    try:
        for cells in reader:
            joined = "".join(cells)
            if joined.strip() and cells != header and not _RULE.fullmatch(joined):
                if len(cells) <= max(columns) or "".join(cells[len(header) :]).strip():
                    raise _CaseError(
                        line,
                        f"the header has {len(header)} cells and this row has {len(cells)}. "
                        f"Put a text that holds {delimiter!r} in double quotes, and leave the "
                        "skill's cell empty if none fits.",
                    )
                fields = dict(zip(names, cells, strict=False))
                yield _Row(line, cells[columns[0]], cells[columns[1]], fields)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _CaseError(line, f"not CSV ({error}). Check this row's double quotes.") from None


def _case(row: _Row, catalogue: Catalogue) -> Case:
    at, text, skill, fields = row
    if not isinstance(text, str) or not text.strip():
        raise _CaseError(at, "the case has no text. Write one, or remove the case.")
    if len(text) > limits.TEXT_CHARS:
        raise _CaseError(at, f"the text is over the limit of {limits.TEXT_CHARS:,} characters.")
    case = Case(text.strip(), _skill(at, skill, catalogue))
    dialogue = next(filter(None, (_cell(fields.get(name)) for name in _DIALOGUE_NAMES)), None)
    if dialogue is None:
        return case
    accept = fields.get("accept")
    labels = accept if isinstance(accept, list) else _cell(accept).replace(",", " ").split()
    others = tuple(filter(None, (_skill(at, label, catalogue) for label in labels)))
    return case._replace(dialogue=dialogue, reply=_cell(fields.get("reply")), accept=others)


def _cell(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _skill(at: int | str, skill: Any, catalogue: Catalogue) -> str | None:
    label = _cell(skill)
    if label not in catalogue.offers and _normalise(label) in _OUT_OF_SCOPE:
        return None
    if known := resolve_intent(catalogue, label):
        return known
    close = nearest(label, list(catalogue.offers))
    fix = f"Did you mean {close!r}?" if close else "Add the skill, or leave it empty if none fits."
    raise _CaseError(at, f"no peer in the config lists the skill {label[:_LONGEST_SHOWN]!r}. {fix}")
