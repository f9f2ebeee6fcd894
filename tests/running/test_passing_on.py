"""Text goes from the peer's socket straight to a caller that keeps up, or waits for it."""

import asyncio

from intentmesh.api.sse import EventStream
from tests.running.helpers import KEYED, streamed


async def test_text_stays_whole_and_in_order_as_a_reader_lags_and_catches_up(
    mesh, agent, monkeypatch
):
    send_now, taken = EventStream.send_now, []

    def noted(self, body):
        taken.append(send_now(self, body))
        return taken[-1]

    monkeypatch.setattr(EventStream, "send_now", noted)
    # JSON makes these six times as long, so that they soon fill the sockets' buffers.
    pieces = [f"{n}é" + "\x01" * 4000 for n in range(900)]
    async with streamed(mesh, **KEYED) as reader:
        for piece in pieces:
            agent.say(piece)
            for _ in range(5):  # lets the mesh read this piece by itself
                await asyncio.sleep(0)
        await reader.until_text("".join(pieces))
        agent.emit("progress", {"message": "last"})
        agent.say("!")
        agent.finish()
        await reader.answer()
    assert [each.event for each in reader.heard[-3:]] == ["progress", "delta", "answer"]
    assert reader.text == "".join([*pieces, "!"])
    assert set(taken) == {True, False}
