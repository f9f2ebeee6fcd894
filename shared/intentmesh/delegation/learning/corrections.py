"""Callers' corrections. Each is only a proposal until an operator accepts it as an example."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from operator import not_

from pydantic import BaseModel, Field
from pydantic_core import to_json

from intentmesh.components.registry import audit
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import ITEM_BYTES, Item, Key, new_token
from intentmesh.ports.update import update
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.corpus import distinct
from intentmesh_core.matching.request import REQUEST_CHARS
from intentmesh_core.model.errors import invalid, not_found, too_large

PER_CALLER = 100  # a further one pushes out that caller's oldest
PER_SKILL = 1_000  # accepted examples
RETENTION_S = 30 * 86_400
_PARTITION = "corrections"
_AUDITED = 50  # dismissed proposals in one audit entry
_QUOTED_CHARS = 60


class Proposal(BaseModel, defer_build=True):
    id: str
    caller: str
    intent: str
    text: str
    request_id: str
    at: datetime
    warning: str | None = Field(
        default=None, exclude_if=not_, description="If it would be in vain."
    )


class _Pending(BaseModel, defer_build=True):
    """One caller's proposals, oldest first. They share an item, so the bound needs no lock."""

    proposals: list[Proposal]


def _unexpired(mesh: Mesh, item: Item | None) -> list[Proposal]:
    stored = _Pending.model_validate_json(item.data).proposals if item else []
    return [one for one in stored if mesh.clock.now() - one.at.timestamp() < RETENTION_S]


async def _edit(mesh: Mesh, caller: str, edit: Callable[[list[Proposal]], list[Proposal]]) -> None:
    """Change one caller's proposals, dropping the oldest of those that no longer fit."""
    key = Key(_PARTITION, caller)

    async def edit_item(stored: Item | None) -> Item:
        proposals = edit(_unexpired(mesh, stored))[-PER_CALLER:]
        while len(data := to_json({"proposals": proposals})) > ITEM_BYTES:
            del proposals[0]
        return Item(key, data, new_token(), mesh.clock.now() + RETENTION_S)

    await update(mesh.store.table, key, edit_item)


def _tidy(text: str) -> str:
    return " ".join(text.split())[:REQUEST_CHARS].strip()


async def propose(mesh: Mesh, *, caller: str, intent: str, text: str, request_id: str) -> None:
    """Propose that `text` means `intent`, replacing the caller's earlier proposal for that text."""
    if not (text := _tidy(text)):
        return
    name = hashlib.sha256(to_json([caller, intent, text])).hexdigest()[:16]
    at = datetime.fromtimestamp(mesh.clock.now(), UTC)
    new = Proposal(id=name, caller=caller, intent=intent, text=text, request_id=request_id, at=at)

    def add(stored: list[Proposal]) -> list[Proposal]:
        return [*(one for one in stored if one.text.casefold() != text.casefold()), new]

    await _edit(mesh, caller, add)
    mesh.telemetry.count("corrections_proposed")


async def pending(mesh: Mesh) -> list[Proposal]:
    """Return every caller's proposals, newest first."""
    items = await mesh.store.table.query(_PARTITION)
    found = [one for item in items for one in reversed(_unexpired(mesh, item))]
    return sorted(found, key=lambda one: one.at, reverse=True)


async def overriding_skills(mesh: Mesh, texts: Iterable[str]) -> dict[str, str]:
    """For each text that an override decides, its skill. An override wins over any example."""
    _, catalogue, index = await mesh.registry.current()
    if not catalogue.matching.overrides:
        return {}
    rules = (await mesh.matcher.indexes.load(catalogue, index)).rules
    return {text: skill for text in texts if (skill := rules.apply(text, None, None).override)}


def override_warning(text: str, skill: str) -> str:
    quoted = text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}..."
    return f'An override in the config still sends "{quoted}" to {skill}.'


async def _warnings(mesh: Mesh, examples: Sequence[tuple[str, str]]) -> list[str | None]:
    """For each skill and text, a warning if an override sends the text to another skill."""
    winners = await overriding_skills(mesh, (text for _, text in examples))
    return [
        override_warning(text, winners[text]) if winners.get(text, intent) != intent else None
        for intent, text in examples
    ]


async def with_warnings(mesh: Mesh, proposals: Sequence[Proposal]) -> list[Proposal]:
    warnings = await _warnings(mesh, [(one.intent, one.text) for one in proposals])
    return [
        one.model_copy(update={"warning": warning})
        for one, warning in zip(proposals, warnings, strict=True)
    ]


async def _find(mesh: Mesh, ids: Collection[str]) -> list[Proposal]:
    by_id = {one.id: one for one in await pending(mesh)}
    if any(name not in by_id for name in ids):
        message = "A proposal has been decided on or replaced, so nothing changed. List them again."
        raise not_found("no_proposal", message)
    return [by_id[name] for name in dict.fromkeys(ids)]


async def _remove(mesh: Mesh, proposals: list[Proposal]) -> None:
    ids = {one.id for one in proposals}
    for caller in {one.caller for one in proposals}:
        await _edit(mesh, caller, lambda stored: [one for one in stored if one.id not in ids])


def _without(learned: dict[str, list[str]], texts: Collection[str]) -> dict[str, list[str]]:
    kept = {
        intent: [text for text in examples if text.casefold() not in texts]
        for intent, examples in learned.items()
    }
    return {intent: examples for intent, examples in kept.items() if examples}


def _with_examples(catalogue: Catalogue, examples: Sequence[tuple[str, str]]) -> Catalogue:
    # Remove the texts from any skill that has them, as a text belongs to one skill only.
    texts = {text.casefold() for _, text in examples}
    learned = defaultdict(list, _without(catalogue.learned, texts))
    for intent, text in examples:
        if intent not in catalogue.offers:
            message = f"No peer offers {intent!r} now, so it can learn nothing."
            raise invalid("no_such_intent", message)
        learned[intent].append(text)
        if len(learned[intent]) > PER_SKILL:
            raise too_large(
                f"{intent!r} is at the limit of {PER_SKILL:,} accepted examples. Forget some first."
            )
    return catalogue.replace(learned=dict(learned))


async def accept(mesh: Mesh, ids: Collection[str], *, actor: str) -> list[Proposal]:
    """Make all of them examples, in one new version of the catalogue, or none of them."""
    proposals = await with_warnings(mesh, await _find(mesh, ids))
    by_text: dict[str, Proposal] = {}
    for one in proposals:
        if (other := by_text.setdefault(one.text.casefold(), one)).intent != one.intent:
            raise invalid(
                "proposals_disagree",
                f"Two proposals give one text to {other.intent!r} and to {one.intent!r}. "
                "Accept one, and dismiss the other.",
            )

    await mesh.registry.change(
        lambda catalogue: _with_examples(catalogue, [(p.intent, p.text) for p in by_text.values()]),
        actor=actor,
        action="corrections.accept",
        target=_audit_target(proposals),
        warnings=[one.warning for one in proposals if one.warning],
    )
    await _remove(mesh, proposals)
    return proposals


async def learn(mesh: Mesh, intent: str, text: str, *, actor: str) -> list[str]:
    """Add an example that no caller proposed, as to undo `forget`. Returns any warnings."""
    if not (text := _tidy(text)):
        raise invalid("bad_request", "text: is empty. Give a request as a user would word it.")
    warnings = list(filter(None, await _warnings(mesh, [(intent, text)])))
    await mesh.registry.change(
        lambda catalogue: _with_examples(catalogue, [(intent, text)]),
        actor=actor,
        action="corrections.learn",
        target=intent,
        warnings=warnings,
    )
    return warnings


async def dismiss(mesh: Mesh, ids: Collection[str], *, actor: str) -> list[Proposal]:
    proposals = await _find(mesh, ids)
    await _remove(mesh, proposals)
    await audit.record(
        mesh.store.table,
        mesh.clock,
        actor=actor,
        action="corrections.dismiss",
        target=_audit_target(proposals),
        detail={
            "count": len(proposals),
            "changes": [f"- proposed.{one.intent}: {one.text}" for one in proposals[:_AUDITED]],
            "more": max(0, len(proposals) - _AUDITED),
        },
    )
    return proposals


async def forget(mesh: Mesh, intent: str, text: str, *, actor: str) -> list[str]:
    """Take back an accepted example. Returns any warnings."""
    wanted = {tidy.casefold() for tidy in distinct([text])}

    def unlearn(catalogue: Catalogue) -> Catalogue:
        if not any(known.casefold() in wanted for known in catalogue.learned.get(intent, ())):
            message = f"{intent!r} has no accepted example with that text. List them again."
            raise not_found("no_example", message)
        return catalogue.replace(learned=_without(catalogue.learned, wanted))

    warnings = [override_warning(*one) for one in (await overriding_skills(mesh, [text])).items()]
    await mesh.registry.change(
        unlearn, actor=actor, action="corrections.forget", target=intent, warnings=warnings
    )
    return warnings


def _audit_target(proposals: list[Proposal]) -> str:
    intents = {one.intent for one in proposals}
    return intents.pop() if len(intents) == 1 else "skills"
