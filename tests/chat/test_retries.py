"""The official client's retries run nothing twice, and a person who asks again is answered anew."""

import asyncio
from itertools import count

import openai
import pytest

from tests.support.chat import Person, reply_to, user
from tests.support.meshes import caller, peer, token_of
from tests.support.peers import RESET, status
from tests.support.proxy import CuttingProxy


@pytest.fixture
async def till(start_peer):
    """A peer whose work is not repeatable. It numbers its runs, and waits while `open` is clear."""
    numbers = count(1)

    async def charge(seen):
        number = next(numbers)
        await till.open.wait()
        return {"status": "ok", "result": f"charge {number}"}

    till = await start_peer(charge)
    till.open = asyncio.Event()
    till.open.set()
    return till


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.01, raising=False)


def as_try(retries, **headers):
    return {"model": "work", "extra_headers": {"x-stainless-retry-count": str(retries), **headers}}


async def test_a_retry_after_a_lost_connection_gets_the_first_answer(
    start_mesh, till, connect, stream
):
    mesh = await start_mesh(peers=[peer("till", till)])
    till.open.clear()
    async with CuttingProxy(mesh.url) as proxy:
        client = connect(proxy, max_retries=2)
        asking = asyncio.create_task(reply_to(client, "Pay", model="work", stream=stream))
        await till.arrived.wait()
        proxy.cut()
        while proxy.connections < 2:
            await asyncio.sleep(0.01)
        till.open.set()
        assert await asking == "charge 1"
        assert await reply_to(client, "Pay", model="work", stream=stream) == "charge 2"
    assert len(till.calls) == 2
    assert len({seen.json["idempotency_key"] for seen in till.calls}) == 2


async def test_retries_after_timeouts_run_it_once(start_mesh, till, connect, stream):
    till.open.clear()
    client = connect(await start_mesh(peers=[peer("till", till)]), max_retries=2, timeout=0.3)
    with pytest.raises(openai.APITimeoutError):
        await reply_to(client, "Pay", model="work", stream=stream)
    till.open.set()
    assert await reply_to(client, "Pay", stream=stream, timeout=30, **as_try(3)) == "charge 1"
    assert len(till.calls) == 1


@pytest.mark.parametrize("failure", [RESET, status(500), status(502)], ids=["reset", "500", "502"])
async def test_work_that_may_have_run_is_not_retried(start_mesh, till, connect, stream, failure):
    till.behaviour = failure
    client = connect(await start_mesh(peers=[peer("till", till)]), max_retries=2)
    with pytest.raises(openai.InternalServerError):
        await reply_to(client, "Pay", model="work", stream=stream)
    assert len(till.calls) == 1


async def test_repeatable_work_that_failed_is_retried(start_mesh, till, connect):
    works = till.behaviour
    till.behaviour = lambda seen: (works if len(till.calls) > 1 else status(500))(seen)
    client = connect(await start_mesh(peers=[peer("till", till, idempotent=True)]), max_retries=2)
    assert await reply_to(client, "Pay", model="work") == "charge 1"


async def test_tries_may_reach_any_instance_in_any_order(start_mesh, till, connect):
    one, two = connect(await start_mesh(peers=[peer("till", till)])), connect(await start_mesh())
    tries = [(one, 1), (two, 0), (two, 2), (one, 0), (two, 1)]
    replies = [await reply_to(client, "Pay", **as_try(retries)) for client, retries in tries]
    assert replies == ["charge 1"] * 3 + ["charge 2"] * 2


async def test_tries_that_arrive_together_run_it_once(start_mesh, till, connect):
    clients = [connect(await start_mesh(peers=[peer("till", till)])) for _ in range(3)]
    tries = [reply_to(client, "Pay", **as_try(2 - at)) for at, client in enumerate(clients)]
    assert await asyncio.gather(*tries) == ["charge 1"] * 3


async def test_a_much_later_retry_is_of_another_request(start_mesh, till, connect, movable_clock):
    client = connect(await start_mesh(peers=[peer("till", till)]), timeout=60)
    await reply_to(client, "Pay", **as_try(0))
    movable_clock.advance(200)
    assert await reply_to(client, "Pay", **as_try(1)) == "charge 1"
    movable_clock.advance(20)
    assert await reply_to(client, "Pay", **as_try(1)) == "charge 2"


async def test_a_retry_never_gets_another_callers_or_users_answer(start_mesh, till, connect):
    mesh = await start_mesh(peers=[peer("till", till)], callers=[caller("a"), caller("b")])
    a, b = connect(mesh, token_of("a")), connect(mesh, token_of("b"))
    await reply_to(a, "Pay", **as_try(0))
    assert await reply_to(b, "Pay", **as_try(1)) == "charge 2"
    assert await reply_to(a, "Pay", **as_try(1, **{"X-Forwarded-Token": "ada"})) == "charge 3"


async def test_an_idempotency_key_binds_the_whole_request(start_mesh, till, connect):
    client = connect(await start_mesh(peers=[peer("till", till)]))
    keyed = {"model": "work", "extra_headers": {"Idempotency-Key": "k"}}
    assert [await reply_to(client, "Pay", **keyed) for _ in range(2)] == ["charge 1"] * 2
    with pytest.raises(openai.UnprocessableEntityError):
        await reply_to(client, "Pay", temperature=1, **keyed)


async def test_a_client_that_does_not_count_its_tries_is_told_not_to_retry(start_mesh, till):
    till.behaviour = status(500)
    mesh = await start_mesh(peers=[peer("till", till)])
    reply = await mesh.post(
        "/v1/chat/completions", json={"model": "work", "messages": [user("Go")]}
    )
    assert (reply.status_code, reply.headers["X-Should-Retry"]) == (502, "false")


async def test_a_yes_that_is_sent_twice_runs_once_and_a_new_request_runs_again(
    start_mesh, till, connect
):
    skills = [{"id": "pay", "keywords": ["pay"], "effect": "destructive"}]
    client = connect(await start_mesh(peers=[peer("till", till, skills=skills)]))
    for charge in ("charge 1", "charge 2"):
        person = Person(client)
        await person.say("Pay the bill")
        assert await person.say("yes") == charge
        assert await reply_to(client, person.messages[:-1]) == charge


async def test_a_retried_yes_waits_for_the_work_that_it_started(start_mesh, till, connect, stream):
    skills = [{"id": "pay", "keywords": ["pay"], "effect": "destructive"}]
    mesh = await start_mesh(peers=[peer("till", till, skills=skills)])
    till.open.clear()
    async with CuttingProxy(mesh.url) as proxy:
        person = Person(connect(proxy, max_retries=2), stream=stream)
        await person.say("Pay the bill")
        asking = asyncio.create_task(person.say("yes"))
        await till.arrived.wait()
        before = proxy.connections
        proxy.cut()
        while proxy.connections == before:
            await asyncio.sleep(0.01)
        till.open.set()
        assert await asking == "charge 1"
    assert len(till.calls) == 1
