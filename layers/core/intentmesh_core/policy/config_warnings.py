"""Warnings about a config that is valid and probably not what its author meant."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import to_json

from intentmesh_core.balancing.scoring import ScoreParts, score
from intentmesh_core.catalogue.cards import lists_own_skills
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.payloads.shapes import Shape
from intentmesh_core.model.validation import Location, nearest
from intentmesh_core.model.values import TRUST_SCORE
from intentmesh_core.policy.descriptions import described_differently
from intentmesh_core.policy.effects import missing_effect


class ConfigWarning(NamedTuple):
    at: Location
    code: str
    message: str


def find_warnings(catalogue: Catalogue) -> list[ConfigWarning]:
    warnings = [
        *_router_warnings(catalogue),
        *_caller_warnings(catalogue),
        *_unknown_intents(catalogue),
        *_missing_effects(catalogue),
        *_shared_ids(catalogue),
        *_unusable_schemas(catalogue),
    ]
    for index, peer in enumerate(catalogue.peers):
        if cause := never_chosen(peer, catalogue):
            message = f"{peer.id} cannot be chosen: {cause}."
            warnings.append(ConfigWarning(("peers", index), "never_chosen", message))
    return warnings


def never_chosen(peer: Peer, catalogue: Catalogue) -> str | None:
    """Why no request could go to this peer, however healthy it is."""
    policy, router = catalogue.policy, catalogue.router
    if peer.trust == "denied":
        return "it is denied"
    if TRUST_SCORE[peer.trust] < TRUST_SCORE[policy.min_trust]:
        return f"it is {peer.trust}, below policy.min_trust ({policy.min_trust}). Raise its `trust`"
    if peer.drained:
        return "it is drained"
    if not peer.skills:
        return None if lists_own_skills(peer) else "it has no skills. List its `skills`"
    skills = [skill for skill in peer.skills if skill.cost_usd <= policy.max_root_cost_usd]
    if not skills:
        return "each of its skills costs more than policy.max_root_cost_usd"
    quality = max(1.0 if skill.quality is None else skill.quality for skill in skills)
    best = score(ScoreParts(1, 1, quality, TRUST_SCORE[peer.trust]), router.weights)
    if best < router.min_confidence_threshold:
        return f"its best score, {best:.2f}, is below router.min_confidence_threshold"
    callers = catalogue.callers
    if callers and not any(
        caller.may_use(skill.id) for caller in callers if caller.id != peer.id for skill in skills
    ):
        return "no other caller's `allow` has any of its skills"
    return None


def _unusable_schemas(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    """Only the operator's own schemas are compiled here, since a peer's could take any time."""
    for index, peer in enumerate(catalogue.peers):
        for place, skill in enumerate(peer.skills if peer.skills_from == "operator" else ()):
            schema = skill.input_schema
            if schema and (fault := Shape("payload", to_json(schema).decode()).fault()):
                at = ("peers", index, "skills", place, "input_schema")
                message = f"Payloads for {skill.id} cannot be checked against its schema. {fault}"
                yield ConfigWarning(at, "bad_schema", message)


def _router_warnings(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    if not catalogue.router.enabled:
        yield ConfigWarning(
            ("router", "enabled"), "disabled", "The router is off: nothing is delegated."
        )


def _caller_warnings(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    if catalogue.callers and not any(caller.is_operator for caller in catalogue.callers):
        message = "No caller has `role: operator`, so no one can use the console or steer peers."
        yield ConfigWarning(("callers",), "no_operator", message)
    for index, caller in enumerate(catalogue.callers):
        by_oidc = "oidc_claims" if caller.oidc_claims else caller.oidc_subject and "oidc_subject"
        credential = caller.token_sha256 or caller.iam_role_arn or by_oidc
        if not (credential or catalogue.identity.hercules_secret):
            message = f"{caller.id} has no way to sign in. Add a digest from `intentmesh token`."
            yield ConfigWarning(("callers", index), "no_credential", message)
        if by_oidc and not catalogue.identity.oidc:
            message = f"{caller.id} has {by_oidc}, but identity.oidc is not set."
            yield ConfigWarning(("callers", index, by_oidc), "no_credential", message)


def _missing_effects(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    for peer_index, peer in enumerate(catalogue.peers):
        for index, skill in enumerate(peer.skills):
            if message := missing_effect(peer, skill):
                yield ConfigWarning(("peers", peer_index, "skills", index), "no_effect", message)


def _unknown_intents(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    """Skill ids that the file uses and no peer offers."""
    if any(map(lists_own_skills, catalogue.peers)):
        return  # a card may offer any of them
    used: dict[str, Location] = {}
    if default := catalogue.router.default_intent:
        used[default] = ("router", "default_intent")
    for index, override in enumerate(catalogue.matching.overrides):
        used.setdefault(override.intent, ("matching", "overrides", index, "intent"))
    for index, caller in enumerate(catalogue.callers):
        for entry, intent in enumerate(caller.allow or ()):
            used.setdefault(intent, ("callers", index, "allow", entry))
    unknown = [intent for intent in used if intent not in catalogue.offers]
    for count, intent in enumerate(unknown):
        # Suggest a spelling for the first ten only, because each one searches every skill.
        close = nearest(intent, list(catalogue.offers)) if count < 10 else None
        hint = f" Did you mean {close!r}?" if close else ""
        yield ConfigWarning(used[intent], "unknown_intent", f"No peer offers {intent!r}.{hint}")


def _shared_ids(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    """Skills that share an id, and so fail over to each other, but are described differently."""
    for peer_index, peer in enumerate(catalogue.peers):
        for index, skill in enumerate(peer.skills):
            first = catalogue.offers[skill.id][0]
            if first.peer is not peer and described_differently(skill, first.skill):
                yield ConfigWarning(
                    ("peers", peer_index, "skills", index),
                    "shared_id",
                    f"{peer.id} and {first.peer.id} describe {skill.id!r} differently, yet are "
                    "each other's failover. If they differ, rename one and set its `remote_id`.",
                )
