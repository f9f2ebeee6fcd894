"""Streams with the SDK at both ends: a skill that yields, and a caller that iterates."""

import asyncio
import threading
from contextlib import suppress

import pytest

from intentmesh import (
    AsyncClient,
    AttemptStarted,
    Cancelled,
    Client,
    Context,
    Delta,
    Invalid,
    NotStarted,
    PeerError,
    Progress,
    SkillError,
)
from tests.sdk.conftest import SECRET
from tests.support.meshes import eventually, run_jobs, token_of
from tests.support.proxy import CuttingProxy


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture
async def writer(host, new_agent, gate):
    """An agent whose skill `write` yields "one ", waits for `gate`, and yields the rest."""
    agent = new_agent()
    agent.runs = 0

    @agent.skill
    async def write(context: Context):
        agent.runs += 1
        context.progress("starting", 0.1)
        yield "one "
        await gate.wait()
        yield "two "
        yield "three"

    await host(agent)
    return agent


async def test_a_piece_arrives_before_the_next_is_written(writer, planner, gate):
    stream, events = planner.stream("write", returns=str), []
    async for event in stream.aevents():
        events.append(event)
        if isinstance(event, Delta):
            gate.set()
    assert events[:3] == [
        AttemptStarted(request_id=stream.request_id, intent="write", peer="a"),
        Progress(message="starting", fraction=0.1),
        Delta("one "),
    ]
    assert "".join(event.text for event in events[2:]) == stream.result.result == "one two three"


async def test_plain_code_yields_and_iterates_too(host, new_agent):
    agent, seen = new_agent(), threading.Event()

    @agent.skill
    def write():
        yield "one "
        assert seen.wait(30)
        yield "two"

    def read():
        return [seen.set() or piece for piece in Client(token=token_of("planner")).stream("write")]

    await host(agent)
    assert await asyncio.to_thread(read) == ["one ", "two"]


async def test_a_caller_that_does_not_stream_gets_the_join(writer, planner, gate):
    gate.set()
    assert (await planner.delegate("write")).result == "one two three"


async def test_a_replay_gives_the_same_text(writer, planner, gate):
    gate.set()
    for _ in range(2):
        assert "".join([each async for each in planner.stream("write", key="k")]) == "one two three"
    assert writer.runs == 1


async def test_a_lost_connection_leaves_no_gap_and_no_repeat(writer, mesh, gate, cleanup):
    proxy = await cleanup.enter_async_context(CuttingProxy(mesh.url))
    pieces = []
    async for piece in AsyncClient(proxy.url, token_of("planner")).stream("write"):
        pieces.append(piece)
        if not gate.is_set():
            proxy.cut()
            gate.set()
    assert ("".join(pieces), writer.runs, proxy.connections) == ("one two three", 1, 2)


async def test_a_second_stream_under_a_running_key_joins_it(writer, planner, gate):
    first = planner.stream("write", key="k")
    assert await anext(aiter(first)) == "one "
    pieces = []
    async for piece in planner.stream("write", key="k"):
        pieces.append(piece)
        gate.set()
    assert ("".join(pieces), writer.runs) == ("one two three", 1)


async def test_a_job_can_be_followed(writer, planner, mesh, gate):
    job = await planner.submit("write")
    working, pieces = asyncio.create_task(run_jobs(mesh.mesh)), []
    async for piece in planner.follow(job):
        pieces.append(piece)
        gate.set()
    assert ("".join(pieces), await working) == ("one two three", 1)


async def test_the_202_of_a_short_wait_is_hidden(writer, planner, gate):
    delegating = asyncio.create_task(planner.delegate("write", wait_ms=1))
    pieces = []
    async for piece in planner.stream("write", wait_ms=1):
        pieces.append(piece)
        gate.set()
    assert (await delegating).result == "".join(pieces) == "one two three"


@pytest.mark.parametrize(
    ("failure", "outcome"),
    [(SkillError("no ink"), "error"), (NotStarted("no ink"), "error"), (KeyError(), "failed")],
)
async def test_a_skill_that_fails_halfway_raises_in_the_loop(
    host, new_agent, planner, failure, outcome
):
    agent = new_agent()

    @agent.skill
    async def write():
        yield "half"
        raise failure

    await host(agent)
    pieces = []
    with pytest.raises(PeerError) as caught:
        async for piece in planner.stream("write"):
            pieces.append(piece)
    assert (pieces, caught.value.answer.attempts[0].outcome) == (["half"], outcome)


async def test_a_refusal_raises_as_it_does_in_delegate(writer, planner):
    with pytest.raises(Invalid):
        await anext(aiter(planner.stream()))


@pytest.fixture
async def sleeper(host, new_agent, gate):
    """An agent whose skill `sleep` waits for `gate`. `ended` says how it ended."""
    agent = new_agent()
    agent.context, agent.ended = asyncio.Future(), asyncio.Future()

    @agent.skill
    async def sleep(context: Context):
        context.progress("asleep")
        agent.context.set_result(context)
        try:
            await gate.wait()
        except asyncio.CancelledError:
            agent.ended.set_result("interrupted")
            raise
        agent.ended.set_result("finished")

    [agent.address] = await host(agent)
    return agent


async def test_a_cancel_interrupts_an_async_skill(sleeper, planner):
    stream = planner.stream("sleep")
    with pytest.raises(Cancelled):
        async for event in stream.aevents():
            if isinstance(event, Progress):
                assert (await planner.cancel(stream.request_id)).started
    assert await sleeper.ended == "interrupted"


async def test_a_mesh_that_only_hangs_up_interrupts_nothing(sleeper, mesh, gate):
    headers = {"Authorization": f"Bearer {SECRET}", "Accept": "text/event-stream"}
    keyed = headers | {"X-Idempotency-Key": "k"}
    async with mesh.stream("POST", sleeper.address, json={"intent": "sleep"}, headers=keyed):
        context = await sleeper.context
        stranger = await mesh.delete(sleeper.address, headers={"X-Idempotency-Key": "k"})
        assert stranger.status_code == 401

    async def has_noticed():
        return context.cancelled

    await eventually(has_noticed)
    gate.set()
    assert await sleeper.ended == "finished"


async def test_a_cancel_stops_a_plain_generator_at_its_next_yield(host, new_agent, planner):
    agent, closed = new_agent(), threading.Event()

    @agent.skill
    def write():
        try:
            while not closed.wait(0.01):
                yield "more"
        finally:
            closed.set()

    await host(agent)
    stream = planner.stream("write")
    with suppress(Cancelled):
        async for _ in stream:
            await planner.cancel(stream.request_id)
    assert await asyncio.to_thread(closed.wait, 30)
