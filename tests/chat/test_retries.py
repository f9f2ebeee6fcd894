"""A client's retries run nothing twice, and a person who asks again is answered anew."""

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


def plain(client, said="Pay", **options):
    """Ask as an HTTP library or a proxy does, with nothing that marks a retry."""
    unmarked = {"x-stainless-retry-count": openai.Omit(), **options.pop("headers", {})}
    return reply_to(client, said, **{"model": "work", "extra_headers": unmarked, **options})


def is_repeat_of(reply, first):
    return reply.startswith(f"{first}\n\nThis is the reply to an identical request")


@pytest.mark.parametrize("model", ["work", "auto"])
async def test_an_unmarked_retry_does_not_repeat_a_change(start_mesh, till, connect, stream, model):
    skills = [{"id": "work", "examples": ["Pay"], "effect": "write"}]
    one = connect(await start_mesh(peers=[peer("till", till, skills=skills)]))
    two = connect(await start_mesh())
    till.open.clear()
    tries = asyncio.gather(*(plain(client, stream=stream, model=model) for client in (one, two)))
    await till.arrived.wait()
    till.open.set()
    first, retried = sorted(await tries)
    later = await plain(two, stream=stream, model=model)
    assert first == "charge 1"
    assert is_repeat_of(retried, first) and is_repeat_of(later, first)

    asks_again = [user("Pay"), {"role": "assistant", "content": later}, user("Pay")]
    assert await plain(one, asks_again, model=model) == "charge 2"
    assert await plain(one, model=model, headers={"Idempotency-Key": "new"}) == "charge 3"
    assert await plain(one, model=model, headers={"X-Forwarded-Token": "ada"}) == "charge 4"


async def test_an_unmarked_request_is_new_five_minutes_after_a_known_outcome(
    start_mesh, till, connect, movable_clock
):
    client = connect(await start_mesh(peers=[peer("till", till, effect="destructive")]))
    await plain(client)
    movable_clock.advance(280)
    assert is_repeat_of(await plain(client), "charge 1")
    movable_clock.advance(30)
    assert await plain(client) == "charge 2"

    till.behaviour = RESET
    for _ in range(2):
        movable_clock.advance(3600)
        with pytest.raises(openai.InternalServerError, match="may have run"):
            await plain(client)
    assert len(till.calls) == 3


@pytest.mark.parametrize("harmless", [{}, {"effect": "write", "idempotent": True}])
async def test_an_unmarked_request_that_is_harmless_runs_each_time(
    start_mesh, till, connect, harmless
):
    client = connect(await start_mesh(peers=[peer("till", till, **harmless)]))
    assert [await plain(client), await plain(client)] == ["charge 1", "charge 2"]
