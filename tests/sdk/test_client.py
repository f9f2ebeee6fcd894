import asyncio
import pickle
import socket
from datetime import date
from decimal import Decimal
from typing import get_args

import pytest
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

import intentmesh
from intentmesh import AsyncClient, Client
from intentmesh.hosts.serve.server import listening
from intentmesh.sdk.results import error_for, failed
from intentmesh_core.model.errors import Status
from tests.support.meshes import caller, peer, run_jobs, token_of
from tests.support.peers import HANG, RESET, echo, status

OK = {"status": "ok", "request_id": "r", "result": 1}


class Order(BaseModel):
    model_config = ConfigDict(strict=True)

    due: date = Field(alias="dueOn")
    price: Decimal


def refusal(http, name, code, **fields):
    body = {"status": name, "error": {"code": code, "message": "No."}, **fields}
    return lambda seen: web.json_response(body, status=http, headers={"Retry-After": "0"})


def in_turn(*steps):
    """Each behaviour once, and the last from then on."""
    left = list(steps)

    def behaviour(seen):
        step = left.pop(0) if len(left) > 1 else left[0]
        return step(seen) if callable(step) else step

    return behaviour


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


@pytest.fixture
async def mesh(start_mesh, worker):
    return await start_mesh(peers=[peer("a", worker)])


@pytest.fixture
def client(mesh):
    return AsyncClient(mesh.url)


async def test_models_go_in_and_come_out(client, worker):
    order = Order(dueOn=date(2030, 1, 2), price=Decimal("0.10"))
    done = await client.delegate("work", [order], returns=list[Order])
    assert (done.result, done.peer, done.replayed) == ([order], "a", False)
    assert worker.calls[0].json["payload"] == [{"dueOn": "2030-01-02", "price": "0.10"}]
    assert (await client.delegate("work", [order], key=done.key)).replayed
    assert not (await client.delegate("work", [order])).replayed


@pytest.mark.parametrize(
    ("behaviour", "asked", "kind"),
    [
        (echo, {"intent": " " * 300}, intentmesh.Invalid),
        (echo, {"recipient": "a", "classification": "restricted"}, intentmesh.Rejected),
        (echo, {"intent": "absent"}, intentmesh.NoRoute),
        ({"status": "error", "error": "no"}, {}, intentmesh.PeerError),
        (echo, {"response_schema": {"type": "string"}}, intentmesh.SchemaMismatch),
        (echo, {"returns": Order}, intentmesh.SchemaMismatch),
        (HANG, {"timeout_s": 0.4, "retry_safe": True}, intentmesh.Timeout),
        (RESET, {}, intentmesh.Unknown),
    ],
)
async def test_a_failure_raises_with_its_answer_and_key(client, worker, behaviour, asked, kind):
    worker.behaviour = behaviour
    with pytest.raises(kind) as raised:
        await client.delegate(**{"intent": "work", "key": "k", **asked})
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.key, str(error)) == ("k", error.answer.error.message)
    assert len(worker.calls) <= 1


async def test_a_reused_key_is_a_conflict(client):
    await client.delegate("work", 1, key="k")
    with pytest.raises(intentmesh.Conflict):
        await client.delegate("work", 2, key="k")


def test_every_failing_status_has_an_exception_of_its_own():
    failures = set(get_args(Status)) - {"ok", "accepted"}
    assert len({type(error_for(failed(name, "c", "m"))) for name in failures}) == len(failures)


@pytest.mark.parametrize(
    ("asked", "kind"),
    [({"keey": "k"}, TypeError), ({"key": ""}, ValueError), ({"timeout_s": 0}, ValueError)],
)
async def test_an_option_that_would_not_protect_is_refused_unsent(client, worker, asked, kind):
    with pytest.raises(kind):
        await client.delegate("work", **asked)
    assert not worker.calls


@pytest.mark.parametrize("fault", [RESET, status(502, "<html>"), status(504, '{"message": "x"}')])
async def test_a_lost_answer_is_fetched_again_and_the_work_runs_once(
    mesh, worker, start_peer, fault
):
    async def forward(seen):
        reply = await mesh.post(seen.path, content=seen.raw)
        if len(gateway.calls) < 6:
            return fault(seen) if callable(fault) else fault
        return reply.json()

    gateway = await start_peer(forward)
    done = await AsyncClient(gateway.url).delegate("work", 7, timeout_s=20)
    assert (done.result, done.replayed, len(worker.calls)) == (7, True, 1)
    times = [seen.json["timeout_ms"] for seen in gateway.calls]
    assert times[0] == 20_000
    assert times == sorted(set(times), reverse=True)


async def test_a_key_that_is_running_is_waited_for(client, worker, mesh):
    async def until_repeated(seen):
        while not any(name == "repeats" for name, *_ in mesh.mesh.telemetry.counts):
            await asyncio.sleep(0.01)
        return OK

    worker.behaviour = until_repeated
    both = await asyncio.gather(*(client.delegate("work", key="k") for _ in range(2)))
    assert sorted(done.replayed for done in both) == [False, True]
    assert len(worker.calls) == 1


@pytest.mark.parametrize(
    ("reply", "kind", "tries"),
    [
        (refusal(429, "rejected", "rate"), intentmesh.Rejected, 4),
        (refusal(503, "no_route", "store_unavailable"), intentmesh.NoRoute, 4),
        (status(429, "slow down"), intentmesh.Rejected, 4),
        (status(429, "slow down", Retry_After="3600"), intentmesh.Rejected, 1),
        (status(429, Retry_After="Fri, 01 Jan 2100 00:00:00 GMT"), intentmesh.Rejected, 1),
        (status(403, "Forbidden"), intentmesh.Rejected, 1),
        (status(307, Location="/elsewhere"), intentmesh.Invalid, 1),
        (status(200, "<html>"), intentmesh.Unknown, 1),
        ({"hello": 1}, intentmesh.Unknown, 1),
    ],
)
async def test_retries_are_bounded_and_share_a_key(start_peer, reply, kind, tries):
    gateway = await start_peer(reply)
    with pytest.raises(kind) as raised:
        await AsyncClient(gateway.url).delegate("work")
    assert [seen.json["idempotency_key"] for seen in gateway.calls] == [raised.value.key] * tries


@pytest.mark.parametrize(
    "then",
    [RESET, status(403), refusal(503, "no_route", "store_unavailable", request_id="r")],
    ids=["lost again", "gateway refuses", "store down"],
)
async def test_a_later_refusal_never_hides_that_it_may_have_run(start_peer, then):
    gateway = await start_peer(in_turn(RESET, then))
    with pytest.raises(intentmesh.Unknown, match="same key"):
        await AsyncClient(gateway.url).delegate("work", timeout_s=0.6)


async def test_a_retry_after_of_zero_still_pauses(start_peer):
    gateway = await start_peer(status(503, Retry_After="0"))
    with pytest.raises(intentmesh.Unknown):
        await AsyncClient(gateway.url).delegate("work", timeout_s=0.6)
    assert len(gateway.calls) < 10


@pytest.mark.parametrize(
    "first", [RESET, {"status": "accepted", "request_id": "r"}], ids=["lost", "accepted"]
)
async def test_a_token_source_that_fails_never_hides_that_it_may_have_run(start_peer, first):
    gateway = await start_peer(first)
    client = AsyncClient(gateway.url, ["only once"].pop)
    with pytest.raises(intentmesh.Unknown, match="IndexError") as raised:
        await client.delegate("work")
    assert [seen.json["idempotency_key"] for seen in gateway.calls] == [raised.value.key]
    with pytest.raises(IndexError):  # before anything is sent, it is the caller's own error
        await client.delegate("work")


@pytest.mark.parametrize("scheme", ["http://", ""], ids=["a URL", "a bare address"])
async def test_a_proxy_that_refuses_the_tunnel_means_that_nothing_ran(monkeypatch, cleanup, scheme):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    listener = socket.create_server(("127.0.0.1", 0))
    await cleanup.enter_async_context(await asyncio.start_server(refuse, sock=listener))
    monkeypatch.setenv("https_proxy", f"{scheme}127.0.0.1:{listener.getsockname()[1]}")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(intentmesh.NoRoute, match="HTTPS_PROXY"):
        await AsyncClient("https://mesh.invalid", retries=0).delegate("work", timeout_s=5)
    assert [line.split()[:2] for line in asked] == [[b"CONNECT", b"mesh.invalid:443"]]


async def test_a_route_from_something_else_than_a_mesh_says_so(start_peer):
    with pytest.raises(intentmesh.Unknown, match="Check the url"):
        await AsyncClient((await start_peer({"hello": 1})).url).route("work")


async def test_no_connection_means_that_nothing_ran(worker):
    await worker.stop()
    with pytest.raises(intentmesh.NoRoute, match="Cannot reach") as raised:
        await AsyncClient(worker.url, "sk-secret").delegate("work")
    assert raised.value.code == "mesh_unreachable"
    assert "sk-secret" not in repr(raised.value) + repr(raised.value.answer)


async def test_a_job_is_queued_awaited_and_scored(client, mesh):
    job = await client.submit("work", 3, request_id="a/b c?")
    with pytest.raises(intentmesh.InProgress):
        await client.wait(job, timeout_s=0.05)
    waiting = asyncio.create_task(client.wait(job, returns=int))
    await run_jobs(mesh.mesh)
    assert (await waiting).result == 3
    for _ in range(2):
        await client.feedback(job, 0.5)
    assert (await mesh.mesh.ledger.find(job, "local", any_caller=False)).record.voted


async def test_only_a_job_that_has_not_started_is_cancelled(client):
    job = await client.submit("work")
    for _ in range(2):
        await client.cancel(job)
    with pytest.raises(intentmesh.Rejected, match="cancelled"):
        await client.wait(job)
    with pytest.raises(intentmesh.Conflict):
        await client.cancel((await client.delegate("work")).request_id)


async def test_waiting_outlasts_a_mesh_that_is_away(start_peer):
    accepted = {"status": "accepted", "request_id": "r"}
    gateway = await start_peer(in_turn(accepted, *[status(502)] * 5, OK))
    assert (await AsyncClient(gateway.url).delegate("work")).result == 1


async def test_a_callback_verifies_only_as_it_was_signed(
    start_mesh, start_peer, worker, movable_clock
):
    inbox = await start_peer({})
    mesh = await start_mesh(peers=[peer("a", worker)], callers=[caller("p", reply_to=[inbox.url])])
    client = AsyncClient(mesh.url, lambda: token_of("p"))
    await client.submit("work", 4, reply_to=inbox.url)
    await run_jobs(mesh.mesh)
    body, signature = inbox.calls[0].raw, inbox.calls[0].headers["X-Mesh-Signature"]
    assert (await client.verify_callback(body, signature, url=inbox.url)).result == 4
    old = (await mesh.mesh.keys()).sign(
        body, url=inbox.url, caller="p", now=movable_clock.now() - 400
    )
    for wrong, cause in [
        ((body + b" ", signature, inbox.url), "body"),
        ((body, signature, inbox.url + "x"), "another address"),
        ((body, signature.rpartition(".")[0] + old[old.rindex(".") :], inbox.url), "is wrong"),
        ((body, old, inbox.url), "expired"),
        ((body, None, inbox.url), "missing"),
    ]:
        with pytest.raises(intentmesh.Rejected, match=cause):
            await client.verify_callback(*wrong[:2], url=wrong[2])


async def test_threads_and_event_loops_share_clients(mesh, client):
    with Client(mesh.url) as blocking:

        async def inside_a_loop(n):
            return blocking.delegate("work", n).result, (await client.delegate("work", n)).result

        runs = [asyncio.to_thread(asyncio.run, inside_a_loop(n)) for n in range(8)]
        assert await asyncio.gather(*runs) == [(n, n) for n in range(8)]
        assert (await asyncio.to_thread(blocking.route, intent="work")).decision == "peer"


def test_the_blocking_client_has_every_method_of_the_async_one():
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(Client) == public(AsyncClient)


async def test_sigv4_without_credentials_is_rejected_unsent(start_peer, monkeypatch):
    monkeypatch.setattr("intentmesh.aws.clients.credentials", lambda: None)
    gateway = await start_peer(OK)
    with pytest.raises(intentmesh.Rejected, match="needs AWS credentials"):
        await AsyncClient(gateway.url, sigv4=True).delegate("work")
    assert not gateway.calls


async def test_sigv4_signs_in_place_of_a_token(start_peer):
    gateway = await start_peer(OK)
    await AsyncClient(gateway.url, "unused", sigv4=True).delegate("work")
    assert "/execute-api/aws4_request" in gateway.calls[0].headers["Authorization"]


async def test_a_long_decimal_keeps_its_digits_through_a_client_and_an_agent(start_peer, cleanup):
    amount = "12345678901234567.89"
    source = await start_peer(status(200, f'{{"status": "ok", "result": {{"price": {amount}}}}}'))
    quote = (await AsyncClient(source.url).delegate("work")).result
    typed = await AsyncClient(source.url).delegate("work", returns=dict[str, Decimal])
    assert typed.result == {"price": Decimal(amount)}

    agent = intentmesh.Agent("a", verify=False)
    agent.skill("work")(lambda payload: payload)

    @agent.skill
    def charge(price: Decimal):
        return str(price)

    client = AsyncClient(await cleanup.enter_async_context(listening(agent)))
    echoed = (await client.delegate("work", quote)).result
    assert (await client.delegate("charge", echoed)).result == amount
