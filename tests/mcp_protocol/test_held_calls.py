"""Calls that wait for an answer are held in memory, within a limit on their size."""

import pytest

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.mcp import calls
from intentmesh.protocols.mcp.calls import Asked, Questions


async def test_the_oldest_call_makes_room_and_an_answered_one_frees_it(movable_clock, monkeypatch):
    monkeypatch.setattr(calls, "HELD_BYTES", 250_000)
    questions = Questions(movable_clock)

    def ask():
        asked = Asked("tool", {"k": {}}, {"arguments": "x" * 100_000})
        return questions.ask(asked).details.task_id

    first, second, third = ask(), ask(), ask()
    with pytest.raises(HttpFailure, match="made room for newer ones"):
        questions.find(first)
    questions.release(third)
    fourth = ask()
    assert questions.find(second) and questions.find(fourth)
