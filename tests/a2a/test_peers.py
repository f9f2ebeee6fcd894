"""A2A agents as peers, called through the native API."""

import pytest
from aiohttp import web

from intentmesh.protocols.a2a import attempt
from tests.a2a.scripted import a2a_peer, calls, card, error, result, task
from tests.support.a2a import ask_then_book, fail, hang
from tests.support.deadlines import TIMEOUT_MS, TIMEOUT_S, skip_ahead
from tests.support.meshes import caller, peer
from tests.support.peers import HANG, RESET, status

VERSIONS = pytest.mark.parametrize("version", ["1.0", "0.3"])
PDF = {"content_type": "application/pdf", "base64": "JVBERg==", "filename": "a.pdf"}
DONE = task("COMPLETED", {"text": "done"})


@pytest.fixture
def skip_to_cancel(movable_clock, monkeypatch):
    """Skips to when the mesh cancels a task, and leaves it enough real time to do so."""
    reserve_s = TIMEOUT_S / 5
    monkeypatch.setattr(attempt, "CANCEL_RESERVE_S", reserve_s)
    return lambda: skip_ahead(movable_clock, TIMEOUT_S - reserve_s)


@pytest.fixture
def with_spare(start_mesh, start_peer):
    """A mesh that tries `first` before a spare peer. Gives the mesh and the spare."""

    async def start(first, **skill):
        spare = await start_peer()
        peers = [
            a2a_peer("first", first, quality=1, **skill),
            peer("spare", spare, quality=0.1, **skill),
        ]
        return await start_mesh(peers=peers, router={"selection": "best"}), spare

    return start


@VERSIONS
async def test_an_sdk_agent_joins_by_its_address_alone(start_mesh, start_sdk_peer, version):
    agent = await start_sdk_peer(version=version, skill="echo")
    mesh = await start_mesh(
        peers=[{"id": "a", "url": agent.url, "protocol": "a2a", "trust": "trusted"}]
    )
    for given in (
        {"text": "héllo"},
        {"payload": {"to": "fr"}},
        {"payload": ["x"]},
        {"payload": PDF},
    ):
        answer = (await mesh.delegate(intent="echo", **given)).json()
        assert [answer["result"]] == list(given.values())
    assert agent.calls[0].metadata["skillId"] == "echo"


async def test_several_parts_come_back_whole(start_mesh, start_sdk_peer):
    mesh = await start_mesh(peers=[a2a_peer("a", await start_sdk_peer())])
    answer = (await mesh.delegate(intent="work", text="hi", payload={"n": "1"})).json()
    assert answer["result"]["artifacts"][0]["parts"] == [{"text": "hi"}, {"data": {"n": "1"}}]


@pytest.mark.parametrize(
    "said",
    [
        {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}},
        {"kind": "message", "role": "agent", "parts": [{"kind": "text", "text": "hi"}]},
        task("COMPLETED", says="hi")["result"],
        task("COMPLETED", {"text": "hi"}, says="All done")["result"],
        task("COMPLETED")["result"] | {"history": [{"role": "agent", "parts": [{"text": "hi"}]}]},
    ],
    ids=["message", "0.3-message", "status", "artifact", "history"],
)
async def test_the_result_is_found_wherever_the_agent_put_it(start_mesh, start_agent, said):
    mesh = await start_mesh(peers=[a2a_peer("a", await start_agent(send=result(said)))])
    assert (await mesh.delegate()).json()["result"] == "hi"


@VERSIONS
async def test_a_failed_task_is_an_error_with_its_message(with_spare, start_sdk_peer, version):
    mesh, spare = await with_spare(await start_sdk_peer(fail("card declined"), version=version))
    answer = (await mesh.delegate()).json()
    assert answer["status"] == "error"
    assert "card declined" in answer["error"]["message"]
    assert not spare.calls


@VERSIONS
async def test_a_repeatable_task_is_cancelled_at_the_deadline(
    start_mesh, start_sdk_peer, skip_to_cancel, version
):
    async def outlast(context, task):
        skip_to_cancel()
        await hang(context, task)

    agent = await start_sdk_peer(outlast, version=version)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    assert (await mesh.delegate(timeout_ms=TIMEOUT_MS, retry_safe=True)).json()[
        "status"
    ] == "timeout"
    await agent.cancelled.wait()


async def test_a_task_that_ends_as_it_is_cancelled_gives_its_result(
    start_mesh, start_agent, skip_to_cancel
):
    def get(seen):
        if len(calls(agent, "GetTask")) == 1:
            skip_to_cancel()
        return DONE if calls(agent, "CancelTask") else task("WORKING")

    agent = await start_agent(send=task("WORKING"), get=get, cancel=error(-32002))
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    assert (await mesh.delegate(timeout_ms=TIMEOUT_MS, retry_safe=True)).json()["result"] == "done"


async def test_polling_outlasts_an_outage(with_spare, start_agent):
    polls = [RESET, status(429), status(503, Retry_After="1"), task("WORKING"), DONE]
    agent = await start_agent(send=task("SUBMITTED"), get=polls)
    mesh, spare = await with_spare(agent)
    assert (await mesh.delegate()).json()["result"] == "done"
    assert (len(calls(agent)), spare.calls) == (1, [])


@pytest.mark.parametrize(
    "poll",
    [
        status(429),
        status(404),
        error(-32001),
        error(-32009),
        {"nonsense": 1},
        task("UNSPECIFIED"),
        HANG,
    ],
    ids=["429", "404", "not-found", "version", "malformed", "no-state", "silence"],
)
async def test_a_task_that_cannot_be_polled_may_have_run(
    with_spare, start_agent, movable_clock, poll
):
    def send(seen):
        skip_ahead(movable_clock, TIMEOUT_S - 0.8)  # the rest is for polling
        return task("WORKING")

    mesh, spare = await with_spare(await start_agent(send=send, get=poll))
    assert (await mesh.delegate(timeout_ms=TIMEOUT_MS)).json()["status"] == "unknown"
    assert not spare.calls


async def test_an_agent_that_forgets_its_tasks_is_then_waited_for(start_mesh, start_agent):
    def send(seen):
        return (
            task("WORKING") if seen.json["params"]["configuration"]["returnImmediately"] else DONE
        )

    mesh = await start_mesh(peers=[a2a_peer("a", await start_agent(send=send, get=error(-32001)))])
    assert [(await mesh.delegate()).json()["status"] for _ in range(2)] == ["unknown", "ok"]


@pytest.mark.parametrize(
    ("script", "outcome", "fails_over"),
    [
        ({"send": task("REJECTED")}, "rejected", True),
        ({"send": task("SUBMITTED"), "get": task("REJECTED")}, "rejected", True),
        ({"send": task("WORKING"), "get": task("REJECTED")}, "error", False),
        ({"send": task("REJECTED", {"text": "half"})}, "error", False),
        ({"send": task("CANCELED")}, "error", False),
        ({"send": task("FAILED", {"text": "looks fine"})}, "error", False),
        ({"send": error(-32009)}, "rejected", True),
        ({"send": error(-32602)}, "declined", False),
        ({"send": error(-32603)}, "failed", False),
        ({"send": error(4711)}, "error", False),
        ({"send": status(429)}, "busy", True),
        ({"send": status(503)}, "lost", False),
    ],
)
async def test_only_proof_that_nothing_ran_fails_over(
    with_spare, start_agent, script, outcome, fails_over
):
    mesh, spare = await with_spare(await start_agent(**script))
    answer = (await mesh.delegate()).json()
    assert (answer["attempts"][0]["outcome"], bool(spare.calls)) == (outcome, fails_over)


async def test_a_malformed_reply_is_the_peers_error(start_mesh, start_agent):
    good = DONE["result"]
    replies = [
        web.Response(text="<html>"),
        {"jsonrpc": "2.0", "id": 1},
        DONE | {"id": 2},
        {"id": 1, "error": "no"},
        *map(result, (None, [], {}, {"task": 3}, {"message": "hi"}, {"parts": "hi"})),
        result(good | {"status": "completed"}),
        result(good | {"status": {"state": "finished"}}),
        result(good | {"id": "x" * 2000}),
        result(good | {"artifacts": [None]}),
        task("COMPLETED", {"text": 1}),
        task("COMPLETED", {"raw": "not base64!"}),
        task("COMPLETED", {}),
    ]
    agent = await start_agent(send=list(replies))
    mesh = await start_mesh(
        peers=[a2a_peer("a", agent)],
        router={"breaker": {"failures": 20}, "min_confidence_threshold": 0},
    )
    for reply in replies:
        answer = (await mesh.delegate()).json()
        assert answer["error"]["code"] == "peer_malformed", reply


async def test_a_peers_token_is_kept_out_of_its_errors(start_mesh, start_agent, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", "s3cret-token")
    agent = await start_agent(send=lambda seen: task("FAILED", says=seen.headers["Authorization"]))
    auth = {"type": "bearer", "token_env": "AGENT_TOKEN"}
    mesh = await start_mesh(peers=[a2a_peer("a", agent, auth=auth)])
    assert "Bearer [redacted]" in (await mesh.delegate()).json()["error"]["message"]


async def test_a_peer_whose_card_was_unread_is_used_as_soon_as_it_is_up(start_mesh, start_peer):
    agent = await start_peer(status(500))
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    assert (await mesh.delegate()).json()["attempts"][0]["outcome"] == "refused"
    agent.behaviour = lambda seen: DONE if seen.raw else card(agent.url)
    assert (await mesh.delegate()).json()["result"] == "done"


@VERSIONS
async def test_a_native_caller_answers_a_question_with_follows(start_mesh, start_sdk_peer, version):
    agents = [await start_sdk_peer(ask_then_book, version=version) for _ in range(2)]
    mesh = await start_mesh(
        peers=[a2a_peer(f"p{n}", agent) for n, agent in enumerate(agents)],
        callers=[caller("ann"), caller("bob")],
    )
    schema = {"schema_type": "text"}
    asked = (await mesh.delegate("ann", intent="work", text="book", response_schema=schema)).json()
    assert (asked["result"]["state"], asked["result"]["question"]) == (
        "input-required",
        "Which day?",
    )

    assert (
        await mesh.delegate("bob", text="Sunday", follows=asked["request_id"])
    ).status_code == 404
    done = (await mesh.delegate("ann", text="Monday", follows=asked["request_id"])).json()
    assert (done["result"], done["peer"]) == ("booked for Monday", asked["peer"])
    first, second = agents[int(asked["peer"][1])].calls
    assert first.task_id == second.task_id


async def test_an_answer_that_is_only_in_the_history_is_fetched(start_mesh, start_agent):
    history = {"history": [{"role": "ROLE_AGENT", "parts": [{"text": "hi"}]}]}
    agent = await start_agent(
        send=task("COMPLETED"), get=result(task("COMPLETED")["result"] | history)
    )
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    assert (await mesh.delegate()).json()["result"] == "hi"


async def test_a_mesh_can_be_the_peer_of_another(start_mesh, start_process, start_peer):
    inner = await start_process(peers=[peer("w", await start_peer())])
    entry = {"id": "inner", "url": inner.url, "protocol": "a2a", "trust": "trusted"}
    outer = await start_mesh(peers=[entry])
    assert (await outer.delegate(payload={"n": 1})).json()["result"] == {"n": 1}
