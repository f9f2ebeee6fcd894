"""A reader that comes back after its delegation has changed never takes a wrong text for whole."""

import pytest

from tests.running.helpers import KEYED, followed, outcome_with, streamed
from tests.support.deadlines import TIMEOUT_MS, skip_ahead
from tests.support.meshes import crash, peer


@pytest.mark.parametrize("first_run_ends_by", ["reset", "crash"])
async def test_the_text_of_two_runs_under_one_key_is_never_joined(
    start_mesh, agent, movable_clock, first_run_ends_by
):
    mesh = await start_mesh(peers=[peer("agent", agent, idempotent=True)])
    other = await start_mesh()
    async with streamed(mesh, **KEYED) as first:
        await first.next()
        agent.say("Yes, ")
        await first.until_text("Yes, ")
    if first_run_ends_by == "reset":
        agent.reset()
        await outcome_with(mesh, "error")
    else:
        await crash(mesh.mesh)
        await agent.was_hung_up_on()
        movable_clock.advance(31)
    async with streamed(other, **KEYED) as second:
        agent.say("Don't do it.")
        await second.until_text("Don't do it.")
        agent.say(" Ever.")
        agent.finish("Don't do it. Ever.")
        await outcome_with(other, "ok")

    async with followed(other, after=first.heard[-1].id) as rest:
        assert ((await rest.answer())["error"]["code"], rest.text) == ("superseded", "")
    async with followed(other, after=first.heard[0].id) as had_no_text:
        assert (await had_no_text.answer())["result"] == had_no_text.text
    async with followed(other, after=second.heard[-1].id) as rest:
        assert ((await rest.answer())["status"], rest.text) == ("ok", " Ever.")


@pytest.mark.parametrize(
    ("result", "rest_of_text"), [("naïve 日本", " 日本"), ("Another text", "")]
)
async def test_a_late_result_completes_the_text_that_it_begins_with(
    mesh, other, agent, movable_clock, result, rest_of_text
):
    async with streamed(mesh, timeout_ms=TIMEOUT_MS, **KEYED) as first:
        agent.say("naïve")
        await first.until_text("naïve")
        skip_ahead(movable_clock)
        assert (await first.answer())["status"] == "unknown"
    agent.say(" 日本")
    agent.finish(result)
    await outcome_with(mesh, "ok")
    for after, text in (first.heard[-1].id, rest_of_text), (None, "naïve" + rest_of_text):
        async with followed(other, after=after) as reader:
            assert ((await reader.answer())["result"], reader.text) == (result, text)
