"""A payload and a result keep every digit, through each front door and each kind of peer."""

import json

import pytest
from aiohttp import web

from tests.robustness.polyglot import DOORS, PROTOCOLS, entries, reply_to
from tests.support.meshes import as_caller, caller, peer, run_jobs

PAID, OWED = b"1.000000000000000001", b"12345678901234567.89"


def with_number(document, number):
    return json.dumps(document).encode().replace(b'"<number>"', number)


def sending(door, number=PAID, **fields):
    envelope = {"request_id": "r", "intent": "work", "payload": {"amount": "<number>"}, **fields}
    path, body = DOORS[door](envelope)
    return {"url": path, "content": with_number(body, number), "headers": as_caller("a")}


@pytest.mark.parametrize("door", DOORS)
async def test_long_decimals_arrive_return_and_replay(door, start_mesh, start_peer):
    def answer(seen):
        usual = json.dumps(reply_to(agent.url, seen.path, seen.raw)).encode()
        for one in (b'"a": ', b'\\"a\\": ', b'"result": '):
            usual = usual.replace(one + b"1}", one + OWED + b"}")
        if "openai" in seen.path:  # a model's answer is text
            usual = usual.replace(b'"done"', b'"%b"' % OWED)
        return web.Response(body=usual, content_type="application/json")

    agent = await start_peer(answer)
    mesh = await start_mesh(peers=entries(agent.url), callers=[caller("a")])
    for name in PROTOCOLS:
        request = sending(door, recipient=name, request_id=name)
        assert OWED in (await mesh.post(**request)).content, name
        calls = len(agent.calls)
        assert PAID in agent.calls[-1].raw, name
        assert OWED in (await mesh.post(**request)).content, name
        assert len(agent.calls) == calls


async def test_a_key_is_not_replayed_for_an_amount_that_differs_in_its_last_digit(
    start_mesh, start_peer
):
    mesh = await start_mesh(peers=[peer("p", await start_peer())], callers=[caller("a")])
    assert (await mesh.post(**sending("native"))).status_code == 200
    assert (await mesh.post(**sending("native", PAID[:-1] + b"2"))).status_code == 422


async def test_an_a2a_message_keeps_the_task_id_that_stores_hold(start_mesh, start_peer):
    mesh = await start_mesh(peers=[peer("p", await start_peer())], callers=[caller("a")])
    # Were it another, a retry of a stored message would run again.
    task = (await mesh.post(**sending("a2a 0.3"))).json()["result"]
    assert task["id"] == "1c3d646058003d87523caed65f8967e3"


async def test_a_job_its_posted_result_and_its_callback_keep_every_digit(start_mesh, start_peer):
    agent, inbox = await start_peer({"status": "accepted"}), await start_peer({})
    callers = [caller("a", reply_to=[inbox.url]), caller("p")]
    mesh = await start_mesh(peers=[peer("p", agent)], callers=callers)
    await mesh.post(**sending("native", respond_async=True, reply_to=inbox.url))
    await run_jobs(mesh.mesh)
    assert PAID in agent.calls[0].raw
    result = with_number({"status": "ok", "result": "<number>"}, OWED)
    await mesh.post(agent.calls[0].json["reply_to"], content=result, headers=as_caller("p"))
    await run_jobs(mesh.mesh)
    assert OWED in inbox.calls[0].raw
