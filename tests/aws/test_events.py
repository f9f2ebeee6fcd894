"""Events and cancelling through the functions, each within its own role."""

import asyncio

from intentmesh.delegation.jobs import work
from tests.aws.policies import Use, permits
from tests.running.helpers import SSE
from tests.support.peers import HANG


async def test_a_stream_arrives_whole_when_it_ends(functions):
    body = {"intent": "translate", "request_id": "live"}
    reply = await functions.http("POST", "/v1/delegate", "planner", body, headers=SSE)
    followed = await functions.http("GET", "/v1/delegations/live/events", "planner")
    for each in (reply, followed):
        names = [line for line in each.text.splitlines() if line.startswith("event:")]
        assert names == ["event: attempt", "event: answer"]


async def test_a_running_job_is_followed_and_cancelled_from_another_function(functions, translator):
    translator.behaviour, worker = HANG, functions.settings.open_mesh()
    await functions.delegate(request_id="job", respond_async=True)
    working = asyncio.create_task(work(worker, *functions.aws.take_messages()))
    await translator.arrived.wait()
    so_far = await functions.http("GET", "/v1/delegations/job/events", "planner", seconds=2)
    assert '"status":"accepted"' in so_far.text
    answer = (await functions.http("POST", "/v1/delegations/job/cancel", "planner")).json()
    assert (answer["status"], answer["started"]) == ("cancelled", True)
    await working
    await worker.close()


def test_the_functions_that_run_work_can_take_their_signals():
    for function in ("ingest", "worker"):
        assert permits(function, Use("dynamodb:Query", "Table", "signals#1"))
        assert permits(function, Use("dynamodb:DeleteItem", "Table", "signals#1"))
