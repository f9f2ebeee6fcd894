import asyncio
import json
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import pytest
import uvicorn
from pydantic import BaseModel, Field

import intentmesh
from intentmesh import Accepted, Agent, Client, Context, NotStarted, PeerError, SkillError
from intentmesh.hosts.serve.server import listening
from intentmesh.sdk.serving.hosting import SkillFailed
from tests.aws.functions import api_event
from tests.sdk.conftest import SECRET
from tests.support.meshes import caller, eventually, token_of


class Point(BaseModel):
    x: int
    y: int = 0


def by_model(point: Point) -> Point:
    return point


async def by_name(schema: str, times: Annotated[int, Field(gt=0)] = 1):
    return schema * times


def with_text(text: str, to: str):
    return [text, to]


def whole(payload: list[int], context: Context):
    return [sum(payload), context.envelope.sender]


def nothing():
    return None


def crash():
    raise RuntimeError("password=hunter2")


def with_skills(agent, *functions):
    for function in functions:
        agent.skill(function)
    return agent


async def health_of(mesh, id="a"):
    return next(row for row in (await mesh.get("/v1/health")).json()["peers"] if row["peer"] == id)


async def test_a_request_becomes_the_arguments_of_its_skill(host, new_agent, planner):
    await host(with_skills(new_agent(), by_model, by_name, with_text, whole, nothing))
    for intent, payload, text, result in [
        ("by_model", {"x": 1}, None, {"x": 1, "y": 0}),
        ("by_name", {"schema": "a", "times": 2}, "unused", "aa"),
        ("by_name", None, "b", "b"),
        ("by_name", "c", None, "c"),
        ("by_name", '{"schema": "d", "times": 2}', None, "dd"),
        ("with_text", {"to": "fr"}, "hello", ["hello", "fr"]),
        ("whole", [1, 2], None, [3, "planner"]),
        ("nothing", None, "ignored", None),
    ]:
        assert (await planner.delegate(intent, payload, text=text)).result == result


async def test_a_bad_payload_names_its_field_and_spares_health(host, new_agent, planner, mesh):
    await host(with_skills(new_agent(), by_name), router={"breaker": {"failures": 1}})
    before = (await health_of(mesh))["health"]
    for payload, field in [({"times": 0}, "times"), ({"schema": "a", "tims": "private"}, "tims")]:
        with pytest.raises(PeerError, match=f"{field}: ") as raised:
            await planner.delegate("by_name", payload)
        assert raised.value.code == "peer_declined"
        assert "private" not in str(raised.value)
    after = await health_of(mesh)
    assert (after["health"], after["circuit"]) == (before, "closed")


@pytest.mark.parametrize("exposed", [False, True])
async def test_a_crash_counts_against_health_and_is_private_by_default(
    host, new_agent, planner, mesh, caplog, exposed
):
    await host(with_skills(new_agent(expose_errors=exposed), crash))
    before = (await health_of(mesh))["health"]
    with pytest.raises(PeerError) as raised:
        await planner.delegate("crash")
    assert ("hunter2" in str(raised.value)) == exposed
    assert "hunter2" in caplog.text
    assert raised.value.answer.request_id in caplog.text
    assert (await health_of(mesh))["health"] < before


async def test_a_skill_can_fail_in_its_own_words_and_report_a_cost(host, new_agent, planner):
    agent = new_agent()

    @agent.skill("pay", cost_usd=1)
    def _(context: Context, amount: int):
        context.cost_usd = 0.25
        if amount > 9:
            raise SkillError("The card was declined.")

    await host(agent)
    assert (await planner.delegate("pay", 1)).cost_usd == Decimal("0.25")
    with pytest.raises(PeerError, match="card was declined"):
        await planner.delegate("pay", 10)


async def test_a_skill_that_has_not_started_fails_over(host, new_agent, planner):
    first, second = new_agent("a"), new_agent("b")
    second.skill("work", quality=0.1)(nothing)

    @first.skill(quality=1)
    def work():
        raise NotStarted("The model is loading.")

    await host(first, second, router={"selection": "best"})
    assert [a.outcome for a in (await planner.delegate("work")).attempts] == ["rejected", "ok"]


@pytest.mark.parametrize(
    ("options", "shown", "http"),
    [
        ({}, f"Bearer {SECRET}", 200),
        ({}, "", 401),
        ({}, "Bearer wrong", 401),
        ({"secret": ["new", SECRET]}, f"Bearer {SECRET}", 200),
        ({"secret": ""}, "Bearer", 401),
        ({"verify": False}, "", 200),
    ],
)
async def test_only_the_mesh_may_call_by_default(mesh, options, shown, http):
    agent, runs = Agent("a", **options), []
    agent.skill("work")(lambda: runs.append(1))
    async with listening(agent) as url:
        reply = await mesh.post(url, json={"intent": "work"}, headers={"Authorization": shown})
    assert (reply.status_code, len(runs)) == (http, http == 200)


async def test_what_is_not_work_for_it_is_refused(mesh):
    async with listening(with_skills(Agent("a", verify=False), crash)) as url:
        assert (await mesh.post(url, content="{")).status_code == 400
        assert (await mesh.post(url, json=[])).status_code == 400
        assert (await mesh.put(url)).status_code == 405
        for envelope in [{"intent": "x"}, {"intent": "crash", "deadline": "2001-01-01T00:00:00Z"}]:
            assert (await mesh.post(url, json=envelope)).json()["status"] == "rejected"


def test_a_skill_that_cannot_work_is_refused_when_it_is_declared():
    agent = with_skills(Agent("a"), nothing)
    with pytest.raises(ValueError, match="already has"):
        agent.skill(nothing)
    with pytest.raises(TypeError, match="by name"):
        agent.skill("any")(lambda **anything: None)


@pytest.mark.parametrize("blocking", [False, True])
async def test_nested_calls_inherit_the_context(host, mesh, new_agent, planner, blocking):
    outer, inner, seen = new_agent("a"), new_agent("b"), []

    @inner.skill
    def leaf(context: Context):
        seen.append(context)

    def from_thread(context: Context):
        seen.append(context)
        Client(token=token_of("a")).delegate("leaf", timeout_s=600)

    async def from_loop(context: Context):
        seen.append(context)
        await outer.mesh.delegate("leaf")

    outer.skill("root")(from_thread if blocking else from_loop)
    await host(outer, inner)
    done = await planner.delegate("root", timeout_s=9)
    first, second = (context.envelope for context in seen)
    assert (second.auth.delegation_depth, second.auth.chain) == (2, ["planner", "a", "b"])
    assert (second.auth.root_request_id, second.trace_id) == (done.request_id, done.trace_id)
    assert 0 < (first.deadline - second.deadline).total_seconds() < 1
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    await mesh.delegate("planner", intent="root", headers={"traceparent": parent})
    assert [context.traceparent for context in seen] == [None, None, parent, parent]
    await planner.delegate("leaf")
    assert seen[2].envelope.auth.delegation_depth == 1


async def test_sensitive_data_stays_sensitive_in_nested_calls(host, new_agent, planner, mesh):
    outer = new_agent("a")
    outer.skill("root")(lambda: outer.mesh.delegate("nothing"))
    await host(outer, with_skills(new_agent("b"), nothing))
    await mesh.patch("/v1/peers/a", json={"clearance": "restricted"})
    with pytest.raises(PeerError, match="ended as `no_route`") as raised:
        await planner.delegate("root", classification="restricted")
    assert raised.value.answer.attempts[0].outcome == "error"


@pytest.mark.parametrize("error", [None, "It broke."])
async def test_accepted_work_ends_when_its_result_is_posted(host, new_agent, planner, error):
    agent, keys = new_agent(), asyncio.Queue()

    @agent.skill(cost_usd=1)
    async def later(context: Context):
        keys.put_nowait(context.key)
        return Accepted()

    await host(agent)
    call = asyncio.create_task(planner.delegate("later", returns=Point))
    await agent.mesh.post_result(await keys.get(), Point(x=1), error=error, cost_usd=0.5)
    if error:
        with pytest.raises(PeerError, match="It broke"):
            await call
    else:
        assert ((await call).result, (await call).cost_usd) == (Point(x=1), Decimal("0.5"))


async def test_handle_does_not_run_its_own_destructive_skill_on_a_guess(host, new_agent):
    agent, erased = new_agent("a"), []
    agent.skill("erase", keywords=["erase"])(lambda text: erased.append(text))
    await host(agent)
    with pytest.raises(intentmesh.ConfirmationRequired) as raised:
        await agent.handle("do not erase it")
    assert ([choice.intent for choice in raised.value.choices], erased) == (["erase"], [])


async def test_a_key_keeps_a_local_run_from_repeating(host, new_agent):
    agent, notes = new_agent("a"), []

    @agent.skill(examples=["take a note"], effect="write")
    async def note(payload):
        notes.append(payload)
        await asyncio.sleep(0.01)
        return len(notes)

    await host(agent)
    tries = await asyncio.gather(*(agent.handle("take a note", 7, key="k") for _ in range(3)))
    assert sorted((done.result, done.replayed) for done in tries) == [(1, False), *[(1, True)] * 2]
    with pytest.raises(intentmesh.Conflict):
        await agent.handle("take a note", 8, key="k")
    assert (await agent.handle("take a note", 7)).result == 2


async def test_handle_runs_its_own_skill_or_else_delegates(host, new_agent, mesh):
    mine, other = new_agent("a"), new_agent("b")
    mine.skill("shout", keywords=["shout"], effect="read")(lambda text: text.upper())
    mine.skill("again", keywords=["again"], effect="read")(lambda text: mine.handle(text))
    other.skill("whisper", keywords=["whisper"], effect="read")(lambda text: text.lower())
    await host(mine, other)
    local = await mine.handle("Shout it", returns=str, timeout_s=5)
    assert (local.result, local.peer, local.attempts) == ("SHOUT IT", "a", [])
    assert not [name for name, *_ in mesh.mesh.telemetry.counts if name == "delegations"]
    remote = await mine.handle("Whisper It", timeout_s=5)
    assert (remote.result, remote.peer) == ("whisper it", "b")
    with pytest.raises(intentmesh.NoRoute):
        await mine.handle("zzz qqq")
    with pytest.raises(PeerError) as raised:
        await mine.handle("again")
    cause = raised.value
    while cause.__cause__:
        cause = cause.__cause__
    assert cause.code == "too_deep"


@pytest.mark.parametrize("who", ["a", "admin"])
async def test_registering_keeps_what_an_operator_has_set(host, new_agent, mesh, planner, who):
    [url] = await host(with_skills(new_agent(), nothing))
    await mesh.patch("/v1/peers/a", json={"skills": [{"id": "nothing", "idempotent": True}]})
    newer = with_skills(Agent("a", token=token_of(who)), nothing, by_name)
    notes = await newer.register(url)
    assert any("peers approve a" in note for note in notes) == (who == "a")
    await mesh.post("/v1/peers/a/approve")
    entry = (await mesh.get("/v1/peers/a")).json()
    assert (entry["trust"], entry["auth"]["type"]) == ("trusted", "bearer")
    skills = [(skill["id"], skill["idempotent"]) for skill in entry["skills"]]
    assert skills == [("nothing", True), ("by_name", False)]


async def test_draining_finishes_the_work_in_hand_and_takes_no_more(host, new_agent, planner, mesh):
    agent, started, release = new_agent(), asyncio.Event(), asyncio.Event()

    @agent.skill
    async def slow():
        started.set()
        return await release.wait()

    async def is_draining():
        return (await health_of(mesh))["state"] == "draining"

    [url] = await host(agent)
    call = asyncio.create_task(planner.delegate("slow"))
    await started.wait()
    draining = asyncio.create_task(agent.drain())
    await eventually(is_draining)
    late = await mesh.post(
        url, json={"intent": "slow"}, headers={"Authorization": f"Bearer {SECRET}"}
    )
    assert late.json()["status"] == "rejected"
    assert (await mesh.get(url)).status_code == 503
    assert not draining.done()
    release.set()
    await draining
    assert (await call).result is True


def lifespan_of(agent):
    config = uvicorn.Config(agent, lifespan="on", log_config=None)
    config.load()
    return config.lifespan_class(config)


async def test_an_agent_with_a_url_joins_at_start_and_drains_at_the_end(mesh, caplog):
    server = lifespan_of(with_skills(Agent("a", url="http://127.0.0.1:1/"), nothing))

    async def is_warned():
        return "peers approve a" in caplog.text

    await server.startup()
    await eventually(is_warned)
    await server.shutdown()
    assert (await health_of(mesh))["state"] == "draining"


async def test_an_agent_with_no_secret_does_not_start(caplog):
    server = lifespan_of(Agent("a", secret=""))
    await server.startup()
    assert server.startup_failed
    assert "INTENTMESH_AGENT_SECRET" in caplog.text


async def test_lambda_takes_direct_and_http_events_on_one_loop():
    agent, loops = with_skills(Agent("a"), by_model, crash), set()

    @agent.skill
    async def trace(context: Context):
        loops.add(asyncio.get_running_loop())
        return context.traceparent

    def invoke_all():
        context = SimpleNamespace(client_context=SimpleNamespace(custom={"traceparent": "t"}))
        asked = {"intent": "trace"}
        for event in [asked, asked | {"requestContext": {}}]:
            assert agent.lambda_handler(event, context) == {"status": "ok", "result": "t"}
        assert agent.lambda_handler({"intent": "by_model"}, None)["status"] == "error"
        with pytest.raises(SkillFailed) as raised:
            agent.lambda_handler({"intent": "crash"}, context)
        assert "hunter2" not in str(raised.value)
        assert agent.lambda_handler(api_event("POST", "/", None, asked), None)["statusCode"] == 401
        signed = api_event("POST", "/", None, asked, {"Authorization": f"Bearer {SECRET}"})
        assert json.loads(agent.lambda_handler(signed, None)["body"])["status"] == "ok"
        [loop] = loops
        loop.close()

    await asyncio.to_thread(invoke_all)


async def test_an_unapproved_agent_is_told_why_its_skill_is_not_matched(start_mesh, monkeypatch):
    policy = {"allow_origins": ["http://127.0.0.1:1"]}
    mesh = await start_mesh(peers=[], callers=[caller("host")], policy=policy)
    monkeypatch.setenv("INTENTMESH_URL", mesh.url)
    agent = Agent("host", token=token_of("host"))

    @agent.skill(keywords=["welcome"])
    def welcome(text: str) -> str:
        """Welcome a guest."""
        return "Hello."

    await agent.register("http://127.0.0.1:1/")
    with pytest.raises(intentmesh.NoRoute, match="intentmesh peers approve host"):
        await agent.handle("welcome Ada")
