"""Whether text that matches a skill plainly asks for it to be done.

"Do not open a ticket", "how do I open a ticket?" and "open a ticket and delete my account" all
match `open-ticket`. The text is cut into clauses, and each is tested against lists of words. The
lists lean towards doubt, which costs only a confirmation.
"""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

from intentmesh_core.catalogue.config import Skill
from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.stems import WordForms
from intentmesh_core.text.verbs import Action
from intentmesh_core.text.words import fold, spell_out, terms

Doubt = Literal["negation", "question", "second_request"]


def _any_of(words: str) -> str:
    """A pattern for whole words. In `words`, an underscore joins the words of a phrase."""
    return rf"(?:{'|'.join(words.split()).replace('_', ' ')})(?![\w-])"


_QUOTED = re.compile(r'"[^"]{0,2000}"|“[^“”]{0,2000}”')
_MATERIAL = re.compile(r":\s|\n")  # what follows is the thing to work on, as in "Add a note: ..."
_SENTENCE = re.compile(r"[^.!?;\n。؟]+[.!?;\n。؟]*")
_CLAUSE_END = re.compile(
    r"([,:()—–]| [-+&] |\b(?:"
    + _any_of("then also plus afterwards after_that as_well_as but so because since")
    # Before an article these join two things and not two clauses, as in "a pen and a pad".
    + r"|(?:and|or|(?:before|after) you) (?!(?:an?|the) )))"
)
_ADDS = re.compile(_any_of("then also plus afterwards after_that before_you after_you"))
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
        "changed?_(?:my|our)_minds? second_thoughts? hold_(?:off|on) kidding jk unnecessary "
        "under_no by_no_means no_way on_no_account refuse_to decided_against"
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
        "should shall would could can will explain describe wie warum wann welche[rs]? cómo qué "
        "cuándo pourquoi quand est-ce perché quando hoe waarom как почему"
    )
    + f"|(?:may|might|must|has) {_PERSON}"
    + r"|(?:do|have|need) (?:i|we|you|u|they)\b)"
    + r"|\b"
    + _any_of(
        "tell_(?:me|us) show_(?:me|us) to_know wonder(?:ing|ed)? curious whether "
        "(?:how|ways?|steps)_to "
        "(?:question|information|info|details)s?_(?:about|on) status_of "
        "thinking_(?:of|about) considering maybe perhaps might suppose hypothetically already "
        "thanks_for thank_you_for unless if(?!_(?:possible|you_(?:can|could|would|please)))"
    )
    + "|[¿吗嗎呢]|ですか|ますか"
)
_POLITE = re.compile(r"\b(?:can|could|would|will) (?:you|u)\b")
_COMMAND = re.compile(
    # A verb that is used as a noun starts no command, as in "email is down" or "order 7 is late".
    r"^(?!order #?\d|\w+ (?:is|are|was|were|has|have|keeps|never|not|does|\w+n't)\b)(?:"
    + _any_of(
        "add approve archive assign block book buy call cancel change charge check close commit "
        "create delete deploy disable download drop email erase find forward give invite list "
        "get log make merge move notify open order pay post print publish purge push put refund "
        "remind remove search ship sign track "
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


_SUBJECT = re.compile(_any_of("i we it he she they there this that the my our a an nothing"))
_WISH = re.compile(r"(?:i|we)(?:'d| would)? (?:want|need|like)\b")
# A request that opens with one of these is for something else, unless the word is the skill's own.
_UNDOES = re.compile(_any_of(r"cancel clear close delete drop remove revert withdraw un\w+"))
_LOOKS = re.compile(_any_of("check find list look read review search see show track view"))
_ASKS_TO_SEE = re.compile(
    _any_of("describe display list read see show view which who what_(?:was|were|got|did|has_been)")
)
_REPORTS = re.compile(
    r"(?:i|we|you|he|she|they|someone)(?:'ve| have| had)?(?: just)? "
    r"(?:(?!need)\w+ed|was|were|did)\b"
)
_JOINS = re.compile(r" (?:and|or|[&+]) |, (?=an? [\w-]+(?: [\w-]+)?(?:,| and |$))")
_INDEFINITE = re.compile(r"\ban? ")
_PREPOSITION = re.compile(" " + _any_of("about at by for from in of on regarding to with"))
_NO_THING = re.compile(_any_of("i we you it he she they there this that thanks thank please"))


class _Clause(NamedTuple):
    words: str  # without an opening such as "please"
    is_question: bool
    is_material: bool
    is_added: bool  # it follows a word such as "then" or "also"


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

    def is_replaced(self, verbs: re.Pattern[str], clause: _Clause) -> bool:
        """Whether the clause opens with one of `verbs` that is not among these words."""
        opening = verbs.match(clause.words)
        return opening is not None and not self.is_in(opening[0])


def doubt_about(text: str, skills: Iterable[Skill]) -> Doubt | None:
    """Why `text` may not be a request to run the skill, which `skills` describe. None if it is."""
    action = _Action(skills)
    text = fold(text).replace("’", "'")
    unquoted = _QUOTED.sub(" quoted ", text)
    if action.is_in(text) and not action.is_in(unquoted):
        return "question"  # it only mentions the skill
    clauses = _clauses(unquoted, action)
    if not clauses:
        return None
    about = [clause for clause in clauses if action.is_in(clause.words)] or clauses[:1]
    request = next((clause for clause in about if not _SUBJECT.match(clause.words)), about[0])
    if action.is_replaced(_UNDOES, request) or any(_negates(each, action) for each in clauses):
        return "negation"
    if any(clause.is_question and not clause.is_material for clause in clauses):
        return "question"
    is_report = _REPORTS.match(request.words) and action.is_in(request.words)
    if is_report or action.is_replaced(_LOOKS, request):
        return "question"
    # The request itself is not a second one, and nor is the start of its material.
    material = next((clause for clause in clauses if clause.is_material), None)
    others = (clause for clause in clauses if clause is not request and clause is not material)
    is_more = any(map(_asks_for_more, others)) or _names_another_thing(unquoted, action)
    return "second_request" if is_more else None


def only_looks(text: str, skill: Skill) -> bool:
    """Whether `text` opens by asking to see something, while the skill has no verb for that."""
    action = _Action([skill])
    clauses = _clauses(fold(text), action)
    if not clauses or Action.of_skill(skill.id, skill.description).kind == "read":
        return False
    return action.is_replaced(_ASKS_TO_SEE, clauses[0])


def refuses(text: str, skill: Skill) -> bool:
    """Whether one clause of `text` both names the skill's action and negates it."""
    action = _Action([skill])
    clauses = _clauses(fold(text).replace("’", "'"), action)
    return any(action.is_in(each.words) and _negates(each, action) for each in clauses)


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
        parts, is_added = _CLAUSE_END.split(sentence.rstrip(".!?;\n。؟")), False
        for link, part in zip(["", *parts[1::2]], parts[::2], strict=True):
            is_added = is_added or bool(_ADDS.match(link))
            if words := _OPENING.sub("", " ".join(part.split()), count=1):
                is_question = has_mark or bool(_ASKS.search(words))
                clauses.append(_Clause(words, is_question, is_material, is_added))
                is_added = False
    return clauses


def _negates(clause: _Clause, action: _Action) -> bool:
    """Whether a clause refuses the action. "The printer does not work" only describes."""
    first, _, others = clause.words.partition(" ")
    words = others if action.is_in(first) else clause.words  # the skill's verb may be "stop"
    if _REFUSAL.search(words):
        return True
    if not clause.is_material and (words.startswith("no ") or _NOT_ELSEWHERE.search(words)):
        return True
    negation = _NOT.search(words)
    if negation is None:
        return False
    rest = words[negation.end() :]
    return action.is_in(rest) or all(is_filler(w) or w in _TAKES_BACK for w in terms(rest))


def _asks_for_more(clause: _Clause) -> bool:
    if clause.is_added and (_WISH.match(clause.words) or not _SUBJECT.match(clause.words)):
        return True
    return _COMMAND.match(clause.words) is not None


def _names_another_thing(text: str, action: _Action) -> bool:
    """Whether a second object is joined to the skill's own, as in "book a room and a taxi".

    In "add eggs and milk" and "a ticket about a cable and a dock", neither is the skill's own.
    """
    for sentence in _SENTENCE.findall(_MATERIAL.split(text, maxsplit=1)[0]):
        for before, after in pairwise(_JOINS.split(sentence.rstrip(".!?;"))):
            thing = _PREPOSITION.split(after, maxsplit=1)[0]
            if _NO_THING.match(thing) or action.is_in(thing):
                continue
            _, *objects = _INDEFINITE.split(before)
            if objects and _INDEFINITE.match(thing):
                first = _PREPOSITION.split(objects[-1], maxsplit=1)[0]
            else:
                first = " ".join(before.split()[1:][-1:])  # its last word, unless that is the verb
            if action.is_in(first):
                return True
    return False
