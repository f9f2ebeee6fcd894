"""Follow-ups, contexts, cancelling and listing."""

import asyncio

import pytest
from a2a.types import CancelTaskRequest, ListTasksRequest, TaskState

from tests.a2a.scripted import a2a_peer, call, calls, error, send, state, task, words
from tests.support.a2a import ask_then_book, hang, sdk_client, sdk_send
from tests.support.meshes import caller, peer, run_jobs
from tests.support.peers import status

ASKS = task("INPUT_REQUIRED", says="Which day?")
BOOKED = task("COMPLETED", {"text": "booked"})


def asks_first(seen):
    return BOOKED if "taskId" in seen.json["params"]["message"] else ASKS


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_an_answer_reaches_the_task_that_asked(start_mesh, start_sdk_peer, version):
    agents = [await start_sdk_peer(ask_then_book, version=version) for _ in range(3)]
    mesh = await start_mesh(peers=[a2a_peer(f"p{n}", agent) for n, agent in enumerate(agents)])
    async with sdk_client(mesh.url, version=version) as client:
        asked = await sdk_send(client, "book", metadata={"intent": "work"})
    assert (state(asked), words(asked)) == ("INPUT_REQUIRED", "Which day?")

    other_instance = await start_mesh()
    async with sdk_client(other_instance.url, version=version) as client:
        done = await sdk_send(client, "Monday", task_id=asked["id"])
    assert (done["id"], done["contextId"]) == (asked["id"], asked["contextId"])
    assert done["artifacts"][0]["parts"] == [{"text": "booked for Monday"}]
    [(first, second)] = [agent.calls for agent in agents if agent.calls]
    assert first.task_id == second.task_id != asked["id"]
    assert state(await call(mesh, "GetTask", {"id": asked["id"]})) == "COMPLETED"


@pytest.mark.parametrize("own", [{}, {"contextId": "mine"}], ids=["minted", "the-callers-own"])
async def test_a_context_stays_with_its_peer(start_mesh, start_agent, own):
    agents = [await start_agent(send=BOOKED) for _ in range(3)]
    mesh = await start_mesh(peers=[a2a_peer(f"p{n}", agent) for n, agent in enumerate(agents)])
    context = (await send(mesh, **own))["contextId"]
    for _ in range(5):
        assert state(await send(mesh, "yes please", intent=None, contextId=context)) == "COMPLETED"
    [sent] = [calls(agent) for agent in agents if calls(agent)]
    assert [seen.json["params"]["message"].get("contextId") for seen in sent] == [None] + ["c1"] * 5


async def test_a_context_follows_the_text_within_its_peer_and_an_intent_beyond(
    start_mesh, start_peer
):
    worker = await start_peer()
    skills = [{"id": name, "keywords": [name]} for name in ("translate", "summarise")]
    mesh = await start_mesh(
        peers=[peer("w", worker) | {"skills": skills}, peer("x", worker, "pay")]
    )
    for text, intent in [
        ("translate it", None),
        ("summarise it", None),
        ("ok", None),
        ("go", "pay"),
    ]:
        await send(mesh, text, intent=intent, contextId="c")
    assert [seen.json["intent"] for seen in worker.calls] == [
        "translate",
        "summarise",
        "summarise",
        "pay",
    ]


async def test_a_retried_follow_up_runs_once(start_mesh, start_agent):
    agent = await start_agent(send=asks_first)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    id = (await send(mesh))["id"]
    for _ in range(2):
        assert state(await send(mesh, "Monday", taskId=id, messageId="m2")) == "COMPLETED"
    assert (await send(mesh, "Tuesday", taskId=id))["code"] == -32004
    assert len(calls(agent)) == 2


async def test_a_whole_conversation_sent_again_does_not_finish_twice(start_mesh, start_agent):
    agent = await start_agent(send=asks_first)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    for _ in range(3):
        asked, retried = [await send(mesh, messageId="m1") for _ in range(2)]
        assert (state(asked), asked["id"]) == ("INPUT_REQUIRED", retried["id"])
        assert state(await send(mesh, "Monday", taskId=asked["id"], messageId="m2")) == "COMPLETED"
    assert sum("taskId" in seen.json["params"]["message"] for seen in calls(agent)) == 1


async def test_a_first_message_sent_after_its_task_ended_changes_nothing_again(
    start_mesh, start_agent
):
    agent = await start_agent(send=asks_first)
    mesh = await start_mesh(peers=[a2a_peer("a", agent, effect="write")])
    asked = await send(mesh, messageId="m1")
    assert state(await send(mesh, "Monday", taskId=asked["id"])) == "COMPLETED"
    again = await send(mesh, messageId="m1")
    assert (again["id"], state(again), len(calls(agent))) == (asked["id"], "COMPLETED", 2)


@pytest.mark.parametrize("refusal", [status(429), error(-32602)], ids=["busy", "declined"])
async def test_a_follow_up_that_no_peer_took_leaves_the_task_waiting(
    start_mesh, start_agent, refusal
):
    agent, spare = await start_agent(send=[ASKS, refusal, BOOKED]), await start_agent(send=BOOKED)
    mesh = await start_mesh(peers=[a2a_peer("a", agent), a2a_peer("spare", spare)])
    id = (await send(mesh, options={"recipient": "a"}))["id"]
    assert "code" in await send(mesh, "Mondy", taskId=id)
    assert state(await call(mesh, "GetTask", {"id": id})) == "INPUT_REQUIRED"
    assert state(await send(mesh, "Monday", taskId=id)) == "COMPLETED"
    assert not calls(spare)


async def test_a_follow_up_under_a_used_key_changes_nothing(start_mesh, start_agent):
    mesh = await start_mesh(peers=[a2a_peer("a", await start_agent(send=[BOOKED, ASKS]))])
    await send(mesh, options={"idempotency_key": "k"})
    id = (await send(mesh))["id"]
    assert (await send(mesh, "Monday", taskId=id, options={"idempotency_key": "k"}))[
        "code"
    ] == -32602
    assert (await send(mesh, "Monday", taskId=id, contextId="another"))["code"] == -32602
    assert state(await call(mesh, "GetTask", {"id": id})) == "INPUT_REQUIRED"


async def test_a_caller_reaches_only_its_own_tasks(start_mesh, start_agent):
    agent = await start_agent(send=ASKS)
    callers = [caller("ann"), caller("bob", role="operator")]
    mesh = await start_mesh(peers=[a2a_peer("a", agent)], callers=callers)
    hers = await send(mesh, who="ann")
    for method in ("GetTask", "CancelTask"):
        assert (await call(mesh, method, {"id": hers["id"]}, "bob"))["code"] == -32001
    assert (await send(mesh, who="bob", taskId=hers["id"]))["code"] == -32001
    assert (await call(mesh, "ListTasks", {}, "bob"))["totalSize"] == 0
    await send(mesh, who="bob", contextId=hers["contextId"])
    assert "contextId" not in calls(agent)[-1].json["params"]["message"]


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_cancelling_a_waiting_task_tells_its_peer(start_mesh, start_sdk_peer, version):
    agent = await start_sdk_peer(ask_then_book, version=version)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    id = (await send(mesh, "book"))["id"]
    async with sdk_client(mesh.url, version=version) as client:
        cancelled = await client.cancel_task(CancelTaskRequest(id=id))
    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    assert agent.cancelled.is_set()
    assert (await send(mesh, "Monday", taskId=id))["code"] == -32004
    assert (await call(mesh, "CancelTask", {"id": id}))["code"] == -32002


async def test_a_cancelled_job_never_runs(start_mesh, start_peer):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("w", worker)])
    id = (await send(mesh, wait=False))["id"]
    assert state(await call(mesh, "CancelTask", {"id": id})) == "CANCELED"
    await run_jobs(mesh.mesh)
    assert not worker.calls


async def test_a_running_task_is_stopped_from_any_instance(start_mesh, start_sdk_peer):
    agents = [await start_sdk_peer(hang) for _ in range(2)]
    peers = [
        a2a_peer(f"p{n}", agent, idempotent=True, quality=1 - n) for n, agent in enumerate(agents)
    ]
    mesh = await start_mesh(peers=peers, router={"selection": "best"})
    id = (await send(mesh, wait=False))["id"]
    worker = asyncio.create_task(run_jobs(mesh.mesh))
    await agents[0].arrived.wait()
    assert state(await call(mesh, "GetTask", {"id": id})) == "WORKING"
    cancelled = await call(await start_mesh(), "CancelTask", {"id": id})
    assert (state(cancelled), "new key" in str(cancelled)) == ("CANCELED", False)
    assert words(cancelled).startswith("It was cancelled.")
    await worker
    assert agents[0].cancelled.is_set()
    assert not agents[1].calls


async def test_tasks_are_listed_once_each_with_the_newest_status_first(
    start_mesh, start_agent, movable_clock
):
    mesh = await start_mesh(peers=[a2a_peer("a", await start_agent(send=asks_first))])
    ids = []
    for context in ("x", "y", "y", "y"):
        ids.append((await send(mesh, contextId=context))["id"])
        movable_clock.advance(10)
    done = await send(mesh, "Monday", taskId=ids[0])
    movable_clock.advance(10)
    cancelled = await call(mesh, "CancelTask", {"id": ids[1]})
    await mesh.delegate()  # not a task

    async with sdk_client(mesh.url) as client:
        first = await client.list_tasks(ListTasksRequest(page_size=3))
        rest = await client.list_tasks(ListTasksRequest(page_token=first.next_page_token))
    assert [each.id for each in (*first.tasks, *rest.tasks)] == [ids[n] for n in (1, 0, 3, 2)]
    assert (first.total_size, rest.next_page_token) == (4, "")
    assert not any(each.artifacts for each in first.tasks)

    async def listed(**search):
        return (await call(mesh, "ListTasks", search))["tasks"]

    assert [each["id"] for each in await listed(status="TASK_STATE_INPUT_REQUIRED")] == [
        ids[3],
        ids[2],
    ]
    assert await listed(statusTimestampAfter=cancelled["status"]["timestamp"]) == [cancelled]
    [only] = await listed(context_id="x", includeArtifacts=True)
    assert only["artifacts"] == done["artifacts"]


async def test_a_page_of_large_artifacts_is_cut_short(start_mesh, start_peer):
    worker = await start_peer({"status": "ok", "result": "x" * 2_500_000})
    mesh = await start_mesh(peers=[peer("w", worker)])
    ids = {(await send(mesh))["id"] for _ in range(2)}
    first = await call(mesh, "ListTasks", {"includeArtifacts": True})
    rest = await call(mesh, "ListTasks", {"pageToken": first["nextPageToken"]})
    [[one], [other]] = first["tasks"], rest["tasks"]
    assert {one["id"], other["id"]} == ids
