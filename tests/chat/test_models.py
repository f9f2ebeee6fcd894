"""A model as a peer, for callers that are not chat clients."""

import asyncio
import json

import pytest

from tests.operating.test_traces import spans_at
from tests.support.chat import chunk, completion, events, model_peer, says, user
from tests.support.meshes import eventually
from tests.support.peers import RESET, status


@pytest.mark.parametrize("behaviour", [says("Hello", " there."), completion("Hello there.")])
async def test_the_result_is_the_text_whether_or_not_it_streams(start_mesh, start_peer, behaviour):
    model = await start_peer(behaviour)
    mesh = await start_mesh(peers=[model_peer("m", model) | {"url": f"{model.url}v1/?v=2"}])
    answer = (await mesh.delegate(intent="work", text="Sum up:", payload={"a": 1})).json()
    assert (answer["status"], answer["result"]) == ("ok", "Hello there.")
    [seen] = model.calls
    assert seen.path == "/v1/chat/completions?v=2"
    assert (seen.json["model"], seen.json["messages"]) == ("small", [user('Sum up:\n\n{"a":1}')])


async def test_a_payload_with_messages_is_the_request(start_mesh, start_peer):
    model = await start_peer(says("Yes."))
    mesh = await start_mesh(peers=[model_peer("m", model)])
    request = {"messages": [user("Well?")], "seed": 7, "model": "a-dearer-one"}
    assert (await mesh.delegate(payload=request)).json()["result"] == "Yes."
    assert model.calls[0].json == request | {"model": "small"}


async def test_tokens_reach_a_native_caller_as_they_come(start_mesh, start_peer):
    go_on = asyncio.Event()
    mesh = await start_mesh(peers=[model_peer("m", await start_peer(says("One", go_on, " two")))])
    asked, accept = {"intent": "work", "text": "count"}, {"Accept": "text/event-stream"}
    data = []
    async with mesh.stream("POST", "/v1/delegate", json=asked, headers=accept) as reply:
        async for line in reply.aiter_lines():
            data += [json.loads(line[6:])] if line.startswith("data: ") else []
            if {"text": "One"} in data:
                go_on.set()
    assert data[-1]["result"] == "One two"


async def test_a_conversation_is_sent_as_messages(start_mesh, start_peer):
    model = await start_peer(says("Noted."))
    mesh = await start_mesh(peers=[model_peer("m", model)])
    for text in ("I am Ada", "Who am I?"):
        await mesh.delegate(intent="work", text=text, conversation_id="c", idempotency_key=text)
    noted = {"role": "assistant", "content": "Noted."}
    assert model.calls[1].json["messages"] == [user("I am Ada"), noted, user("Who am I?")]


async def test_text_that_holds_json_is_checked_against_the_schema(start_mesh, start_peer):
    mesh = await start_mesh(peers=[model_peer("m", await start_peer(says('{"a"', ": 1}")))])
    for name, expected in (("a", "ok"), ("b", "schema_mismatch")):
        schema = {"json_schema": {"type": "object", "required": [name]}}
        assert (await mesh.delegate(response_schema=schema)).json()["status"] == expected


ERROR = {"error": {"message": "It broke."}}
FAILURES = {
    "429": (status(429, Retry_After="7"), ["busy", "ok"]),
    "503 with Retry-After": (status(503, Retry_After="7"), ["unavailable", "ok"]),
    "400": (status(400, json.dumps(ERROR)), ["declined"]),
    "500": (status(500), ["failed"]),
    "reset": (RESET, ["lost"]),
    "error in a 200": (ERROR, ["failed"]),
    "no choices": ({"choices": []}, ["malformed"]),
    "error in a stream": (lambda _: events(chunk(content="Half"), ERROR, "[DONE]"), ["failed"]),
    "stream cut short": (lambda _: events(chunk(content="Half")), ["lost"]),
    "empty stream": (lambda _: events("[DONE]"), ["malformed"]),
    "chunk that is not JSON": (lambda _: events(chunk(content="a"), "{"), ["malformed"]),
    "stream with no [DONE]": (lambda _: events(chunk("stop", content="All")), ["ok"]),
}


@pytest.mark.parametrize(("behaviour", "outcomes"), FAILURES.values(), ids=FAILURES)
async def test_it_fails_over_only_if_nothing_can_have_started(
    start_mesh, start_peer, behaviour, outcomes
):
    first, second = await start_peer(behaviour), await start_peer(says("Spare."))
    peers = [model_peer("a", first, quality=1), model_peer("b", second, quality=0.1)]
    mesh = await start_mesh(peers=peers, router={"selection": "best"})
    answer = (await mesh.delegate()).json()
    assert [attempt["outcome"] for attempt in answer["attempts"]] == outcomes
    assert len(second.calls) == len(outcomes) - 1


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"model": None}, "model: is required"),
        ({"url": "https://models.example/v1/chat/completions"}, "url: must be the base address"),
        ({"protocol": "http"}, "model: is for chat models"),
    ],
)
async def test_a_wrong_entry_is_refused_by_its_field(start_mesh, start_peer, fields, named):
    entry = model_peer("m", await start_peer()) | fields
    reply = await (await start_mesh(peers=[])).put("/v1/peers/m", json=entry)
    assert reply.status_code == 400 and named in reply.json()["error"]["message"]


async def test_its_span_follows_the_genai_conventions(start_process, start_peer):
    collector, model = await start_peer(status(200)), await start_peer(says("private-words"))
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    mesh = await start_process(env=env, peers=[model_peer("m", model)])
    await mesh.client.delegate(intent="work", text="private-words")

    async def exported():
        return spans_at(collector).get("chat small")

    found = {pair.key: pair.value for pair in (await eventually(exported)).attributes}
    assert found["gen_ai.operation.name"].string_value == "chat"
    assert found["gen_ai.request.model"].string_value == "small"
    assert found["gen_ai.response.model"].string_value == "small-1"
    assert found["gen_ai.response.finish_reasons"].array_value.values[0].string_value == "stop"
    assert [found[f"gen_ai.usage.{of}_tokens"].int_value for of in ("input", "output")] == [100, 50]
    assert not any(b"private-words" in seen.raw for seen in collector.calls)
