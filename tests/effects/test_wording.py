"""How the words of a request, and of the turn after a `confirm`, are read."""

import pytest

from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.answer import Choice
from intentmesh_core.policy.doubts import doubt_about
from intentmesh_core.policy.picks import NoPick, read_pick

TICKET = [Skill(id="open-ticket", description="File a support ticket")]
DOUBTS = {
    None: [
        "open a ticket",
        "Please open a ticket about my laptop.",
        "can you open a ticket for me?",
        "Hi, could you please open a ticket? Thanks!",
        "I'd like to open a ticket",
        "I need a ticket opened",
        "my printer doesn't work, open a ticket",
        "the wifi is not connecting so open a ticket",
        "open a ticket because I can't log in",
        "open a ticket: no wifi in room 3",
        "open a ticket: why is the printer so slow?",
        "open a ticket: reset my password",
        "open a ticket for the printer and scanner",
        "open a non-urgent ticket if possible",
        'open a ticket titled "do not reply"',
        "don't forget to open a ticket",
        "go ahead and open a ticket",
        "my laptop is broken",
        "open a ticket, email is down and order 7 is late",
        "I was charged twice, open a ticket",
        "open a ticket: the screen flickered and then it went blank",
        "open a ticket about a cable and a dock",
    ],
    "negation": [
        "do not open a ticket",
        "Don’t open a ticket",
        "please dont open a ticket",
        "never open a ticket for this",
        "I don't want a ticket",
        "I did not ask you to open a ticket",
        "there is no need to open a ticket",
        "no ticket please",
        "you shouldn't open a ticket",
        "stop opening tickets",
        "fix it without opening a ticket",
        "a ticket is not needed",
        "open a ticket... actually no, don't",
        "open a ticket: wait, never mind",
        "open a ticket, but not yet",
        "I changed my mind about the ticket",
        "hold off on the ticket",
        "close the ticket",
        "open a ticket - just kidding",
        "bitte kein Ticket öffnen",
        "no abras un ticket",
        "不要开 ticket",
    ],
    "question": [
        "how do I open a ticket",
        "did you open a ticket",
        "can I open a ticket?",
        "should I open a ticket",
        "is my ticket open",
        "open a ticket?",
        "what happens if I open a ticket",
        "can you tell me how to open a ticket",
        "could you explain tickets?",
        "I wonder whether to open a ticket",
        "I'm thinking about opening a ticket",
        "I opened a ticket yesterday",
        "can you check my open tickets",
        "would opening a ticket help",
        "thanks for opening the ticket",
        "open a ticket only if it breaks again",
        "Quick one: how do I open a ticket",
        'the button says "open a ticket"',
    ],
    "second_request": [
        "open a ticket and delete my account",
        "open a ticket, then email my manager",
        "open a ticket. Also refund order 7",
        "open a ticket and escalate it",
        "open a ticket then reboot",
        "open a ticket, also I need a refund",
        "open a ticket: printer jammed. Also, where is my order?",
        "refund order 7 and open a ticket",
        "open a ticket: printer jammed. Then please cancel my order",
        "open a ticket; I also want to cancel my order",
        "open a ticket and open another for Bob",
    ],
}


@pytest.mark.parametrize(
    ("text", "doubt"), [(text, doubt) for doubt, texts in DOUBTS.items() for text in texts]
)
def test_text_plainly_asks_for_a_skill_or_leaves_a_doubt(text, doubt):
    assert doubt_about(text, TICKET) == doubt


@pytest.mark.parametrize(
    ("skill", "text", "doubt"),
    [
        ("book-room", "book a room and a taxi", "second_request"),
        ("book-room", "book a room & taxi", "second_request"),
        ("book-room", "book a room, a taxi and a table", "second_request"),
        ("book-room", "book a room for Friday and a taxi to the airport", "second_request"),
        ("book-room", "book the room and the flight", "second_request"),
        ("book-room", "book a room with a desk and a bath", None),
        ("book-room", "book a room for Ann and Bob", None),
        ("book-room", "book a room and thank you", None),
        ("add-to-list", "add eggs and milk to my list", None),
    ],
)
def test_a_second_object_is_a_second_request(skill, text, doubt):
    assert doubt_about(text, [Skill(id=skill)]) == doubt


def test_a_skills_own_verb_is_no_negation():
    stop = [Skill(id="stop-timer")]
    assert doubt_about("stop the timer", stop) is None
    assert doubt_about("don't stop the timer", stop) == "negation"


def choices(*confidences):
    names = ("cancel-order", "git_reset", "refund")
    return [
        Choice(intent=name, confidence=confidence, effect="destructive")
        for name, confidence in zip(names, confidences, strict=False)
    ]


@pytest.mark.parametrize(
    ("text", "pick"),
    [
        ("cancel-order", "cancel-order"),
        ("Yes, cancel order please.", "cancel-order"),
        ("git reset", "git_reset"),
        ("2", "git_reset"),
        ("the third one", "refund"),
        ("the first one, thanks", "cancel-order"),
        ("yes", NoPick.UNCLEAR),
        ("No thanks", NoPick.DECLINED),
        ("don't do it", NoPick.DECLINED),
        ("not refund", NoPick.OTHER),
        ("refund?", NoPick.OTHER),
        ("refund or git reset", NoPick.OTHER),
        ("yes, but only half", NoPick.OTHER),
        ("refund order 7", NoPick.OTHER),
        ("4", NoPick.OTHER),
        ("-1", NoPick.OTHER),
        ("thanks", NoPick.OTHER),
        ("", NoPick.OTHER),
    ],
)
def test_a_pick_is_the_whole_of_the_text(text, pick):
    assert read_pick(text, choices(0.4, 0.3, 0.2), "my order") == pick


@pytest.mark.parametrize("offered", [choices(0.1), choices(0.8, 0.1)], ids=["only", "favourite"])
def test_yes_picks_the_choice_that_the_caller_was_asked_about(offered):
    assert read_pick("Yes please!", offered, "cancel my order") == "cancel-order"


@pytest.mark.parametrize(
    ("skill", "text", "is_picked"),
    [
        ("git_reset", "list all staged changes", False),
        ("delete_notes", "could you show me the deleted notes?", False),
        ("move_file", "which files were moved?", False),
        ("cancel-order", "do not cancel my order", False),
        ("refund", "thanks", False),
        ("refund", "Yes please", False),
        ("refund", "can I get a refund?", True),
        ("refund", "I don't want these shoes, refund me", True),
        ("refund", "again", True),
        ("list_tables", "show me the tables", True),
        ("weather", "what is the weather", True),
    ],
)
def test_yes_picks_no_destructive_skill_that_the_request_did_not_ask_for(skill, text, is_picked):
    offered = [Choice(intent=skill, confidence=0.9, effect="destructive")]
    assert read_pick("yes", offered, text) == (skill if is_picked else NoPick.UNCLEAR)
    assert read_pick("1", offered, text) == skill
