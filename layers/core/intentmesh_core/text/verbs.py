"""The common English verbs of tool names, by what they do. They tell "list" from "set"."""

from typing import NamedTuple, Self

from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.words import spell_out, terms

_VERBS = {
    "read": "list get show display describe view read fetch retrieve find search query check "
    "what which",
    "create": "create add new make generate insert write upload",
    "update": "set update change modify edit rename configure reset revert restore move",
    "delete": "delete remove drop clear cancel erase wipe purge destroy",
}
_ACTIONS = {verb: action for action, verbs in _VERBS.items() for verb in verbs.split()}
_OPENING_CHARS = 40


class Action(NamedTuple):
    """What a request asks for, or what a skill does."""

    kind: str | None  # read, create, update or delete
    # The verb opens the request, or is in the skill's id. Elsewhere it may well be another word.
    is_plain: bool = False

    @classmethod
    def of_request(cls, words: list[str]) -> Self:
        at = next((at for at, word in enumerate(words) if word in _ACTIONS), None)
        return (
            cls(None) if at is None else cls(_ACTIONS[words[at]], all(map(is_filler, words[:at])))
        )

    @classmethod
    def of_skill(cls, name: str, description: str) -> Self:
        for word in terms(spell_out(name)):
            if word in _ACTIONS:
                return cls(_ACTIONS[word], is_plain=True)
        opening = (word.removesuffix("s") for word in terms(description[:_OPENING_CHARS])[:2])
        return cls(next((_ACTIONS[word] for word in opening if word in _ACTIONS), None))

    def conflicts(self, other: Self) -> bool:
        return self.kind is not None and other.kind not in (None, self.kind)

    def plainly_conflicts(self, other: Self) -> bool:
        return self.is_plain and other.is_plain and self.kind != other.kind
