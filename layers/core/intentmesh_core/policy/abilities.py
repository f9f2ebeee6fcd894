"""Telling a person what the mesh can do, when their words fit no skill."""

from collections.abc import Sequence
from textwrap import shorten

from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.text.words import spell_out

_SKILLS_NAMED = 8
_LINE_CHARS = 120


def describe_abilities(offers: Sequence[Offer]) -> str:
    skills = _peers_in_turn(offers)
    if not skills:
        return "I cannot help with anything at the moment."
    lines = [f"- {_describe(skill)}" for skill in skills[:_SKILLS_NAMED]]
    if more := len(skills) - len(lines):
        lines.append(f"- and {more:,} more")
    return "\n".join(["I am not sure what you need. I can help with these:", *lines])


def _peers_in_turn(offers: Sequence[Offer]) -> list[Skill]:
    """One skill of each peer at a time, so that a server with many tools hides no other peer."""
    by_peer: dict[str, list[Skill]] = {}
    for peer, skill in offers:
        by_peer.setdefault(peer.id, []).append(skill)
    numbered = [pair for skills in by_peer.values() for pair in enumerate(skills)]
    return [skill for _, skill in sorted(numbered, key=lambda pair: pair[0])]


def _describe(skill: Skill) -> str:
    what = _one_line(skill.description).rstrip(".") or " ".join(spell_out(skill.id).split())
    return f'{what}, as in "{_one_line(skill.examples[0])}"' if skill.examples else what


def _one_line(text: str) -> str:
    return shorten(text, _LINE_CHARS, placeholder="...")
