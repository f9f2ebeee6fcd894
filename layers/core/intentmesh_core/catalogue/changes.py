"""The difference between two catalogues, as lines for a person and for the audit trail."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_json

from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Caller, PeerSpec, SecretRef, Section, Skill
from intentmesh_core.model.addresses import without_keys
from intentmesh_core.model.digests import short_digest

_HIDDEN = frozenset(
    ("token_sha256", "command", "env", "headers", "headers_from", *SecretRef.model_fields)
)
_BOOKKEEPING = {"departed", "set_aside", *Peer.model_fields} - {
    "self_registered",
    *PeerSpec.model_fields,
}
_SHOWN_CHARS = 120


class Change(BaseModel, defer_build=True):
    op: Literal["add", "remove", "change"]
    path: str  # as in peers.translator-a.skills.translate.cost_usd
    before: str | None = None
    after: str | None = None

    def __str__(self) -> str:
        if self.op == "change":
            return f"~ {self.path}: {self.before} -> {self.after}"
        if self.op == "add":
            return f"+ {self.path}: {self.after}"
        return f"- {self.path}: {self.before}" if self.before else f"- {self.path}"


def diff(before: Catalogue, after: Catalogue) -> list[Change]:
    return list(_diff_values("", before, after))


def without_query(url: str) -> str:
    """The URL with any credentials masked. Some hosts take a key in the query or the path."""
    address, mark, _ = without_keys(url).partition("?")
    return f"{address}?..." if mark else address


def _diff_values(path: str, before: Any, after: Any) -> Iterator[Change]:
    if before is after or before == after:
        return
    if isinstance(before, Peer) and (was := _pending(before)) != (now := _pending(after)):
        yield Change(op="change", path=f"{path}.pending", before=was, after=now)
    if isinstance(before, Section) and isinstance(after, Section):
        for name in type(after).model_fields:
            if name not in _BOOKKEEPING:
                inner = f"{path}.{name}".removeprefix(".")
                yield from _diff_values(inner, getattr(before, name), getattr(after, name))
    elif path == "learned":
        yield from _diff_learned(before, after)
    elif path.rpartition(".")[2] in ("peers", "callers", "skills"):
        yield from _diff_lists(path, before, after)
    else:
        yield Change(
            op="change", path=path, before=_display(path, before), after=_display(path, after)
        )


def _diff_learned(before: dict[str, list[str]], after: dict[str, list[str]]) -> Iterator[Change]:
    """Each accepted example that went or came, with its skill."""
    for intent in before | after:
        was, now = (dict.fromkeys(side.get(intent, ())) for side in (before, after))
        path = f"learned.{intent}"
        yield from (Change(op="remove", path=path, before=text) for text in was if text not in now)
        yield from (Change(op="add", path=path, after=text) for text in now if text not in was)


def _pending(peer: Peer) -> str:
    """The skills whose changes wait, with a digest that tells one set of changes from another."""
    if not peer.pending:
        return "none"
    ids = _display("", ", ".join(change.skill.id for change in peer.pending))
    digest = short_digest(to_json(peer.pending))[:8]
    return f"{ids} ({'rejected' if peer.rejected else digest})"


def _diff_lists(path: str, before: Sequence[Any], after: Sequence[Any]) -> Iterator[Change]:
    remaining = {entry.id: entry for entry in before}
    for entry in after:
        if entry.id in remaining:
            yield from _diff_values(f"{path}.{entry.id}", remaining.pop(entry.id), entry)
        else:
            yield Change(op="add", path=f"{path}.{entry.id}", after=_display(path, entry))
    yield from (Change(op="remove", path=f"{path}.{name}") for name in remaining)


def _display(path: str, value: Any) -> str:
    name = path.rpartition(".")[2]
    if value is None:
        return "none"
    if name in _HIDDEN or isinstance(value, SecretRef):
        return "(hidden)"
    if isinstance(value, Peer):
        skills = f"{len(value.skills)} skill{'' if len(value.skills) == 1 else 's'}"
        where = f"from {value.command[0]}" if value.command else f"at {without_query(value.url)}"
        text = f"{value.trust}, {skills}, {value.protocol} {where}"
    elif isinstance(value, Caller):
        text = value.role
    elif isinstance(value, Skill):
        text = value.description or "no description"
    elif isinstance(value, bool | list | dict | Section):
        text = to_json(value).decode()
    else:
        text = without_query(str(value)) if name.endswith("url") else str(value)
    return text if len(text) <= _SHOWN_CHARS else f"{text[: _SHOWN_CHARS - 3]}..."
