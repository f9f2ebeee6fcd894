"""Reading the turn that follows a `confirm`: whether it plainly picks one of the choices.

A pick is the whole of the text. "Yes, but only half" is not one, since it changes the request.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.answer import Choice
from intentmesh_core.policy.doubts import only_looks, refuses
from intentmesh_core.text.words import spell_out, tokens

_LONGEST_CHARS = 400
_HAS_SIGN = re.compile(r"[?？]|(?<!\w)[-+]\d")  # these change the sense, as in "refund?" or "-1"
_YES = (
    "yes|yeah|yep|y|ok|okay|sure|confirm|confirmed|i confirm|correct|proceed|go ahead|do it|do that"
    "|run it|that one|ja|sí|si|oui|sim|да"
)
_NO = "no|nope|n|neither|none|none of those|never mind|nevermind|don t|do not|nein|non|não|нет"
_COURTESY = "please|thanks|thank you"
_ORDINALS = ("first|1st|one", "second|2nd|two", "third|3rd|three", "fourth|4th", "fifth|5th")
_SAYS_YES = re.compile(f"(?:(?:{_COURTESY}) )*(?:{_YES}) (?:(?:{_YES}|{_COURTESY}) )*")
_THANKS = (
    "thanks|thank you|thx|cheers|great|perfect|cool|good|nice|got it|bye|goodbye|that s all"
    "|a lot|so much|very much|danke|merci|gracias"
)
_ONLY_AGREES = re.compile(f"(?:(?:{_YES}|please|{_THANKS}) )+")
_HAS_THANKS = re.compile(rf"\b(?:{_THANKS}) ")
_DROPS_IT = re.compile(
    r"\W*(?:(?:actually|ok|oh|no)\W+)*(?:never ?mind|(?:forget|scratch) (?:it|that))\b",
    re.IGNORECASE,
)
_SAYS_NO = re.compile(f"(?:{_NO}) (?:(?:{_NO}|do it|do that|{_COURTESY}) )*")
_BEFORE_NAME = f"(?:(?:{_YES}|{_COURTESY}|i mean|i meant|run|use|do|with|the|option|number) )*"
_AFTER_NAME = f"(?:(?:{_COURTESY}|one|option|choice|it) )*"


class NoPick(Enum):
    DECLINED = auto()
    UNCLEAR = auto()  # it agrees, and does not say to which choice
    OTHER = auto()  # it is a request of its own


def meant_by_yes(choices: Sequence[Choice], request: str) -> str | None:
    """The skill that the caller is asked about by name: the only one, or the clear favourite.

    A skill that changes something is never that one if the `request` was a mere "ok" or "thanks",
    nor a destructive skill if the request did not ask for it.
    """
    best = choices[0]
    if len(choices) > 1 and best.confidence <= 0.5:
        return None
    if best.effect != "read" and _only_agrees(request):
        return None
    return None if best.effect == "destructive" and _is_unasked(best, request) else best.intent


def _is_unasked(choice: Choice, request: str) -> bool:
    """Whether `request` says not to do it, or only asks to see something."""
    skill = Skill.model_construct(id=choice.intent, description=choice.description)
    return only_looks(request, skill) or refuses(request, skill)


def _only_agrees(text: str) -> bool:
    return len(text) <= _LONGEST_CHARS and _ONLY_AGREES.fullmatch(_plain(text)) is not None


def only_thanks(text: str) -> bool:
    """Whether the whole of `text` acknowledges what was done, as "ok, thanks a lot" does."""
    return _only_agrees(text) and _HAS_THANKS.search(_plain(text)) is not None


def drops_question(text: str) -> bool:
    """Whether `text` opens by giving up what was being talked about, as "never mind" does."""
    return _DROPS_IT.match(text[:_LONGEST_CHARS]) is not None


def read_pick(text: str, choices: Sequence[Choice], request: str) -> str | NoPick:
    """The id of the choice that `text` picks, by name, by number or by a plain yes.

    `request` is the text that was answered `confirm`.
    """
    if exact := [one.intent for one in choices if one.intent == text.strip()]:
        return exact[0]
    if len(text) > _LONGEST_CHARS or _HAS_SIGN.search(text):
        return NoPick.OTHER
    words = _plain(text)
    if _SAYS_NO.fullmatch(words):
        return NoPick.DECLINED
    if _SAYS_YES.fullmatch(words):
        return meant_by_yes(choices, request) or NoPick.UNCLEAR
    picked = [one.intent for place, one in enumerate(choices) if _names(words, one, place)]
    return picked[0] if len(picked) == 1 else NoPick.UNCLEAR if picked else NoPick.OTHER


def read_yes_or_no(text: str) -> bool | None:
    """Whether the whole of `text` agrees or declines. None if it does neither."""
    if len(text) > _LONGEST_CHARS or _HAS_SIGN.search(text):
        return None
    words = _plain(text)
    if _SAYS_NO.fullmatch(words) or words.strip() in ("reject", "deny", "cancel", "false"):
        return False
    agrees = _SAYS_YES.fullmatch(words) or words.strip() in ("approve", "approved", "true")
    return True if agrees else None


def _plain(text: str) -> str:
    """The words of `text`, each followed by one space."""
    return "".join(f"{word} " for word in tokens(spell_out(text)))


def _names(words: str, choice: Choice, place: int) -> bool:
    names = [re.escape(_plain(choice.intent)), f"{place + 1} "]
    names += [f"(?:{ordinal}) " for ordinal in _ORDINALS[place : place + 1]]
    pattern = f"{_BEFORE_NAME}(?:{'|'.join(filter(None, names))}){_AFTER_NAME}"
    return re.fullmatch(pattern, words) is not None
