"""`confirm` in each caller's own idiom."""

import asyncio
import json
import os
import pty
import sys

import pytest

from intentmesh import AsyncClient, ConfirmationRequired
from tests.a2a.conftest import start_agent  # noqa: F401
from tests.a2a.scripted import a2a_peer, call, send, state, task, words
from tests.effects.shop import ran, shop_peer
from tests.robustness.polyglot import DOORS
from tests.support.a2a import rpc, sdk_client, sdk_send

CANCEL = "cancel my order"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_an_a2a_task_asks_for_input_and_then_runs_its_first_message(shop, agent, version):
    async with sdk_client(shop.url, version=version) as client:
        asked = await sdk_send(client, CANCEL)
        assert (state(asked), agent.calls) == ("INPUT_REQUIRED", [])
        assert "Run 'cancel-order'?" in words(asked)
        choices = asked["status"]["message"]["parts"][1]["data"]["choices"]
        assert choices[0]["intent"] == "cancel-order"
        done = await sdk_send(client, "yes", task_id=asked["id"])
    assert (state(done), done["id"]) == ("COMPLETED", asked["id"])
    assert [(seen.json["intent"], seen.json["text"]) for seen in agent.calls] == [
        ("cancel-order", CANCEL)
    ]
    assert state(await call(shop, "GetTask", {"id": asked["id"]})) == "COMPLETED"


async def test_a_streaming_caller_is_asked_too(shop, agent):
    events = {"Accept": "text/event-stream"}
    assert (await shop.delegate(text=CANCEL, headers=events)).status_code == 428
    held = await shop.delegate(intent="refund", headers=events, timeout_ms=5000)
    assert (held.status_code, held.json()["awaits_approval"]) == (202, True)

    async def stream(id, text, **address):
        message = {"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}], **address}
        reply = await rpc(shop, "SendStreamingMessage", {"message": message}, events)
        return reply.text

    asked = await stream("m-1", CANCEL)
    assert ("TASK_STATE_INPUT_REQUIRED" in asked, agent.calls) == (True, [])
    task_id = json.loads(asked.partition("data:")[2].splitlines()[0])["result"]["task"]["id"]
    assert "TASK_STATE_COMPLETED" in await stream("m-2", "yes", taskId=task_id)
    assert ran(agent) == ["cancel-order"]


async def say(mesh, id, *parts, **address):
    parts = [{"text": part} if isinstance(part, str) else {"data": part} for part in parts]
    message = {"messageId": id, "role": "ROLE_USER", "parts": parts, **address}
    reply = await call(mesh, "SendMessage", {"message": message})
    return reply.get("task", reply)


@pytest.mark.parametrize("own_context", [{}, {"contextId": "mine"}], ids=["minted", "own"])
@pytest.mark.parametrize(("name", "field"), [("taskId", "id"), ("contextId", "contextId")])
@pytest.mark.parametrize("pick", ["cancel order", {"intent": "cancel-order"}], ids=["text", "data"])
async def test_an_a2a_pick_runs_once_whatever_is_repeated(
    shop, agent, own_context, name, field, pick
):
    asked = await say(shop, "m-1", CANCEL, {"order": 7}, **own_context)
    address = {name: asked[field]}
    done = await say(shop, "m-2", pick, **address)
    pick_again = await say(shop, "m-2", pick, **address)
    first_again = await say(shop, "m-1", CANCEL, {"order": 7}, **own_context)
    for each in (done, pick_again, first_again):
        assert (each["id"], state(each)) == (asked["id"], "COMPLETED")
    assert [seen.json["payload"] for seen in agent.calls] == [{"order": 7}]


async def test_a2a_picks_that_race_run_the_work_once(shop, agent):
    asked = await say(shop, "m", CANCEL)
    await asyncio.gather(*(say(shop, f"m-{n}", "yes", taskId=asked["id"]) for n in range(6)))
    assert ran(agent) == ["cancel-order"]


async def test_an_a2a_no_cancels_the_task(shop, agent):
    asked = await say(shop, "m-1", CANCEL)
    declined = await say(shop, "m-2", "no", taskId=asked["id"])
    assert (state(declined), words(declined)) == ("CANCELED", "Nothing ran, as you asked.")
    assert "is canceled" in (await say(shop, "m-3", "yes", taskId=asked["id"]))["message"]
    assert agent.calls == []


async def test_an_a2a_yes_answers_only_the_latest_question(shop, agent):
    asked = await say(shop, "m-1", CANCEL)
    second = await say(shop, "m-2", "delete my account", taskId=asked["id"])
    assert "Run 'delete-account'?" in words(second)
    assert state(await say(shop, "m-3", "yes", taskId=asked["id"])) == "COMPLETED"
    assert ran(agent) == ["delete-account"]


async def test_an_a2a_context_does_not_repeat_a_destructive_skill(shop, agent):
    context = (await send(shop, CANCEL, intent="cancel-order"))["contextId"]
    for text in ("great, thanks", "and the other order, cancel it"):
        assert state(await say(shop, text, text, contextId=context)) == "INPUT_REQUIRED"
    assert ran(agent) == ["cancel-order"]


async def test_naming_one_skill_does_not_confirm_another_under_the_same_key(shop, agent):
    context = (await send(shop, CANCEL, intent="cancel-order"))["contextId"]
    again = {"contextId": context, "options": {"idempotency_key": "k"}}
    assert state(await send(shop, "thanks", intent=None, **again)) == "INPUT_REQUIRED"
    await send(shop, "where is it now", intent="order-status", **again)
    assert ran(agent) == ["cancel-order", "order-status"]


async def test_an_a2a_message_without_text_does_not_start_the_only_skill(start_mesh, agent):
    mesh = await start_mesh(peers=[shop_peer(agent, skills=[{"id": "erase"}])])
    asked = await say(mesh, "m-1", {"order": 7})
    assert (state(asked), agent.calls) == ("INPUT_REQUIRED", [])
    assert state(await say(mesh, "m-2", "yes", taskId=asked["id"])) == "COMPLETED"


async def test_a_held_call_is_answered_at_once_over_mcp(shop):
    path, body = DOORS["mcp"]({"intent": "refund"})
    result = (await shop.post(path, json=body)).json()["result"]
    assert json.loads(result["content"][0]["text"])["awaits_approval"] is True


async def test_a_held_a2a_task_is_returned_as_submitted(shop):
    assert state(await send(shop, "for Ada", intent="refund")) == "SUBMITTED"


async def test_an_a2a_peer_is_told_of_a_skill_only_if_the_caller_named_it(start_mesh, start_agent):  # noqa: F811
    agent = await start_agent(send=task("COMPLETED", {"text": "done"}))
    skills = [{"id": "work", "examples": ["do the work"]}]
    mesh = await start_mesh(peers=[a2a_peer("p", agent) | {"skills": skills}])
    await mesh.delegate(text="do the work")
    await mesh.delegate(text="do the work", intent="work")
    sent = [seen.json["params"]["metadata"] for seen in agent.calls if seen.raw]
    assert [metadata.get("skillId") for metadata in sent] == [None, "work"]


async def test_a_model_gets_the_choices_over_mcp(shop, agent):
    path, body = DOORS["mcp"]({"text": CANCEL})
    result = (await shop.post(path, json=body)).json()["result"]
    assert (result["isError"], agent.calls) == (True, [])
    assert json.loads(result["content"][0]["text"])["choices"][0]["intent"] == "cancel-order"


async def test_hercules_is_rejected_with_the_choices_and_may_pick(shop, agent):
    async def post(**envelope):
        return (await shop.post("/api/mesh/intent", json=envelope)).json()

    asked = await post(requestId="r-1", payload=CANCEL)
    assert (asked["status"], asked["error"][:8], agent.calls) == ("rejected", "confirm:", [])
    assert "'cancel-order'" in asked["error"]
    assert (await post(requestId="r-2", payload="yes", follows="r-1"))["result"] == CANCEL


async def test_the_sdk_raises_with_the_choices(shop, agent):
    async with AsyncClient(shop.url) as client:
        with pytest.raises(ConfirmationRequired) as raised:
            await client.delegate(text=CANCEL)
        asked = raised.value
        assert agent.calls == []
        await client.delegate(asked.choices[0].intent, text=CANCEL, key=asked.key)
    assert ran(agent) == ["cancel-order"]


async def test_the_command_exits_9_without_a_terminal(shop, agent, run):
    result = await run("delegate", CANCEL, at=shop, stdin="y\n")
    assert (result.exit_code, result.stdout, agent.calls) == (9, "", [])
    assert "1. cancel-order (destructive" in result.stderr
    as_json = await run("delegate", CANCEL, "--json", at=shop)
    assert (as_json.exit_code, json.loads(as_json.stdout)["status"]) == (9, "confirm")


@pytest.mark.parametrize(
    ("typed", "code", "skills"), [(b"what\ny\n", 0, ["cancel-order"]), (b"\n", 9, [])]
)
async def test_the_command_asks_on_a_terminal(shop, agent, cleanup, typed, code, skills):
    keyboard, terminal = pty.openpty()
    for end in (keyboard, terminal):
        cleanup.callback(os.close, end)
    os.write(keyboard, typed)
    command = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "intentmesh.cli", "delegate", CANCEL, "--url", shop.url),
        stdin=terminal,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    _, shown = await command.communicate()
    assert (command.returncode, ran(agent)) == (code, skills)
    assert b"Run cancel-order? [y/N" in shown
