"""Who had each turn of a chat, so that a peer is shown only its own turns of a client's history."""

from bisect import bisect_right
from collections.abc import Sequence

from intentmesh_core.model.answer import Answer
from intentmesh_core.model.conversation import Speaker
from intentmesh_core.text.chat import INSTRUCTION_ROLES, Json, numbered_by_turn

SPEAKERS_KEPT = 200  # changes of speaker; the turns before the oldest are shown to nobody
_THE_MESH = ("", "")


def with_speaker(
    speakers: Sequence[Speaker], turn: int, answer: Answer, was_picked: bool
) -> tuple[Speaker, ...]:
    """Add a turn. One that picks from a `confirm` takes the turn that asked along with it."""
    kept, speaker = list(speakers), _THE_MESH
    if answer.intent and answer.peer:
        speaker = (answer.intent, answer.peer)
        if was_picked and kept and not kept[-1].peer:
            turn = kept.pop().first_turn
    if not kept or kept[-1][1:] != speaker:
        kept.append(Speaker(turn, *speaker))
    if len(kept) > SPEAKERS_KEPT:
        kept[:2] = [Speaker(0, *_THE_MESH)]
    return tuple(kept)


def without_turns(speakers: Sequence[Speaker], dropped: int) -> tuple[Speaker, ...]:
    """The speakers of a history that has lost this many of its oldest turns."""
    moved = {max(one.first_turn - dropped, 0): one for one in speakers}
    return tuple(one._replace(first_turn=turn) for turn, one in moved.items())


def own_messages(
    messages: list[Json], speakers: Sequence[Speaker], skill: str, peer: str
) -> list[Json]:
    """The instructions, this turn, and the earlier turns of this peer or of this skill.

    Turns from before the mesh first saw the conversation belong to the first peer that answered.
    """
    is_own = [one.skill == skill or one.peer == peer for one in speakers]
    if all(is_own):
        return messages
    starts = [one.first_turn for one in speakers]
    owns_start = next((own for own, one in zip(is_own, speakers, strict=True) if one.peer), True)
    numbered = list(numbered_by_turn(messages))
    # A tool's result means nothing without the call, so all after the last user message is kept.
    this_turn = max((turn for turn, one in numbered if one.get("role") == "user"), default=0)

    def is_shown(turn: int) -> bool:
        run = bisect_right(starts, turn) - 1
        return turn >= this_turn or (owns_start if run < 0 else is_own[run])

    return [one for turn, one in numbered if is_shown(turn) or one.get("role") in INSTRUCTION_ROLES]
