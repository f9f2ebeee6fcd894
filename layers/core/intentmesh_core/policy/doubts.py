"""Whether text that matches a skill plainly asks for it to be done.

"Do not open a ticket", "how do I open a ticket?" and "open a ticket and delete my account" all
match `open-ticket`. The text is cut into clauses, and each is tested against lists of words. The
lists lean towards doubt, which costs only a confirmation.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from intentmesh_core.catalogue.config import Skill
from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.stems import WordForms
from intentmesh_core.text.words import fold, spell_out, terms

Doubt = Literal["negation", "question", "second_request"]


def _any_of(words: str) -> str:
    """A pattern for whole words. In `words`, an underscore joins the words of a phrase."""
    return rf"(?:{'|'.join(words.split()).replace('_', ' ')})(?![\w-])"


_QUOTED = re.compile(r'"[^"]{0,2000}"|“[^“”]{0,2000}”')
_MATERIAL = re.compile(r":\s|\n")  # what follows is the thing to work on, as in "Add a note: ..."
_SENTENCE = re.compile(r"[^.!?;\n。؟]+[.!?;\n。؟]*")
_CLAUSE_END = re.compile(
    r"[,:()—–&]| - |\b"
    + _any_of("and then but also plus so because since afterwards after_that as_well_as")
)
_OPENING = re.compile(
    "(?:"
    + _any_of(
        "please pls kindly hi hello hey ok okay oh well now just actually first next finally wait "
        "go_ahead let's lets (?:can|could|would|will)_(?:you|u)(?:_mind)? "
        "(?:(?:i|we)(?:'d|_would)?_)?(?:want|need|like)(?:_you)?_to "
        "(?:don'?t|do_not)_forget(?:_to)?"
    )
    + " ?)*"
)

_NOT = re.compile(
    r"\b(?:\w+n't\b|"
    + _any_of(
        "not no never neither nor none nobody nothing cannot nope without stop avoid refrain skip "
        "except undo instead_of rather_than "
        "(?:do|does|did|wo|ca|is|are|was|should|would|could|must|need|have|has)nt"
    )
    + ")"
)
_REFUSAL = re.compile(
    "^"
    + _any_of("don'?t do_not never stop avoid refrain")
    + r"|\b"
    + _any_of(
        "(?:not|never|no_longer|(?:do|did|would)n'?t)_(?:really_)?"
        "(?:want|need|wish|mean|ask|intend|think)(?:ed)? no_need rather_not better_not not_to "
        "never_?mind forget_(?:it|that|about) (?:scratch|cancel|ignore|disregard)_(?:that|it) "
        "changed?_(?:my|our)_minds? second_thoughts? hold_(?:off|on) just_kidding unnecessary "
        "under_no by_no_means no_way on_no_account"
    )
)
# What may follow "not" in a clause that takes the request back, as in "but not just yet".
_TAKES_BACK = frozenset(
    "yet today anymore actually wait needed necessary required wanted bother longer".split()  # noqa: SIM905
)
# In these languages any negation counts, since the reach of one is worked out only for English.
_NOT_ELSEWHERE = re.compile(
    r"\b"
    + _any_of(
        "nicht kein(?:e[mnrs]?)? niemals nie nunca jamás não nao non ne pas jamais niet geen nooit "
        "не нет değil hayır لا नहीं मत không jangan tidak"
    )
    + "|不|别|別|勿|没|沒|ない|ません|않|지 ?마"
)

_PERSON = _any_of("i we you u he she it they there my our the this that anyone someone")
_ASKS = re.compile(
    "^(?:"
    + _any_of(
        "what'?s? how'?s? why when where'?s? who'?s? whom whose which is are was were am does did "
        "should shall explain describe wie warum wann welche[rs]? cómo qué cuándo "
        "pourquoi quand est-ce perché quando hoe waarom как почему"
    )
    + f"|(?:can|could|would|will|may|might|must|has) {_PERSON}"
    + r"|(?:do|have) (?:i|we|you|u|they)\b)"
    + r"|\b"
    + _any_of(
        "tell_(?:me|us) show_(?:me|us) to_know wonder(?:ing|ed)? curious whether how_to "
        "(?:question|information|info|details)s?_(?:about|on) status_of "
        "thinking_(?:of|about) considering maybe perhaps might suppose hypothetically already "
        "thanks_for thank_you_for unless if(?!_(?:possible|you_(?:can|could|would|please)))"
    )
    + "|[¿吗嗎呢]|ですか|ますか"
)
_POLITE = re.compile(r"\b(?:can|could|would|will) (?:you|u)\b")
_COMMAND = re.compile(
    "^(?:"
    + _any_of(
        "add approve archive assign block book buy call cancel change charge check close commit "
        "create delete deploy disable download drop email erase find forward give invite list "
        "make merge move notify open pay post print publish purge push put refund remind remove "
        "rename reserve reset restart return revoke run save schedule send set share show start "
        "tell transfer translate turn unsubscribe update upload wipe write"
    )
    # Any other word counts as a verb if an object follows it, as in "escalate my case".
    + r"|(?!"
    + _any_of(
        "i we it he she they there this that all both is are was were has have had in on at to of "
        "for from with about by as after before since when while not only thanks thank help"
    )
    + r")\w+ "
    + _any_of("the my our your his her their a an me us it them him everything")
    + ")"
)


class _Clause(NamedTuple):
    words: str  # without an opening such as "please"
    is_question: bool
    is_material: bool


class _Action:
    """The words that name what a skill does."""

    def __init__(self, skills: Iterable[Skill]) -> None:
        words = []
        for skill in skills:
            words += terms(" ".join([spell_out(skill.id), *skill.keywords]))
            words += terms(skill.description)[:1]
        self._forms = WordForms([word for word in words if not is_filler(word)])

    def is_in(self, text: str) -> bool:
        return any(word in self._forms for word in terms(text))


def doubt_about(text: str, skills: Iterable[Skill]) -> Doubt | None:
    """Why `text` may not be a request to run the skill, which `skills` describe. None if it is."""
    action = _Action(skills)
    text = fold(text).replace("’", "'")
    unquoted = _QUOTED.sub(" quoted ", text)
    if action.is_in(text) and not action.is_in(unquoted):
        return "question"  # it only mentions the skill
    clauses = _clauses(unquoted, action)
    if any(_negates(clause, action) for clause in clauses):
        return "negation"
    if any(clause.is_question and not clause.is_material for clause in clauses):
        return "question"
    # The request itself is not a second one, and nor is the start of its material.
    request = next((clause for clause in clauses if action.is_in(clause.words)), None)
    request = request or next(iter(clauses), None)
    material = next((clause for clause in clauses if clause.is_material), None)
    others = (clause for clause in clauses if clause is not request and clause is not material)
    return "second_request" if any(_COMMAND.match(clause.words) for clause in others) else None


def _clauses(text: str, action: _Action) -> list[_Clause]:
    instruction, *material = _MATERIAL.split(text, maxsplit=1)
    if not (material and action.is_in(instruction)):
        return _split(text, is_material=False)
    return _split(instruction, is_material=False) + _split(material[0], is_material=True)


def _split(text: str, *, is_material: bool) -> list[_Clause]:
    clauses = []
    for sentence in _SENTENCE.findall(text):
        # "Could you open a ticket?" is a request, in spite of its question mark.
        has_mark = ("?" in sentence or "؟" in sentence) and not _POLITE.search(sentence)
        for part in _CLAUSE_END.split(sentence.rstrip(".!?;\n。؟")):
            if words := _OPENING.sub("", " ".join(part.split()), count=1):
                clauses.append(_Clause(words, has_mark or bool(_ASKS.search(words)), is_material))
    return clauses


def _negates(clause: _Clause, action: _Action) -> bool:
    """Whether a clause refuses the action. "The printer does not work" only describes."""
    words = clause.words
    if _REFUSAL.search(words):
        return True
    if not clause.is_material and (words.startswith("no ") or _NOT_ELSEWHERE.search(words)):
        return True
    negation = _NOT.search(words)
    if negation is None:
        return False
    rest = words[negation.end() :]
    return action.is_in(rest) or all(is_filler(w) or w in _TAKES_BACK for w in terms(rest))
