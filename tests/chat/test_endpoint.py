"""The chat endpoints, through the official client."""

import asyncio
import json

import openai
import pytest

from tests.support.a2a import sdk_peer, write
from tests.support.chat import chunk, events, model_peer, reply_to, says, user
from tests.support.meshes import caller, peer, token_of
from tests.support.peers import status

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H", "detail": "low"}}
PATH = "/v1/chat/completions"


async def test_the_request_reaches_a_model_unchanged(start_mesh, start_peer, connect, stream):
    model = await start_peer(says("A ", "cat."))
    client = connect(await start_mesh(peers=[model_peer("m", model)]))
    messages = [
        {"role": "system", "content": "Be brief."},
        user("Hi") | {"name": "ada"},
        {"role": "assistant", "content": "Hello.", "refusal": None},
        user([{"type": "text", "text": "What is this?"}, IMAGE]),
    ]
    options = {"temperature": 0.25, "tools": [{"type": "function", "function": {"name": "look"}}]}
    unknown = {"top_k": 3, "not_yet_invented": {"a": [None]}}
    reply = await reply_to(
        client, messages, model="work", stream=stream, extra_body=unknown, **options
    )
    assert reply == "A cat."
    sent = {"model": "small", "messages": messages, "stream": stream, **options, **unknown}
    assert model.calls[0].json == sent


@pytest.mark.parametrize(
    ("result", "text"), [("Plain.", "Plain."), ({"a": 1}, '{"a":1}'), (None, "Done.")]
)
async def test_any_other_peer_gets_only_the_last_message(
    start_mesh, start_peer, connect, stream, result, text
):
    agent = await start_peer({"status": "ok", "result": result})
    client = connect(await start_mesh(peers=[peer("a", agent)]))
    messages = [{"role": "system", "content": "earlier-words"}, user("earlier-words")]
    messages += [{"role": "assistant", "content": "Yes?"}, user([{"type": "text", "text": "Go"}])]
    assert await reply_to(client, messages, model="work", stream=stream) == text
    assert agent.calls[0].json["text"] == "Go" and b"earlier-words" not in agent.calls[0].raw


async def test_a_message_that_is_a_json_object_is_also_the_payload(start_mesh, start_peer, connect):
    client = connect(await start_mesh(peers=[peer("a", await start_peer())]))
    assert await reply_to(client, '{"order": 9}', model="work") == '{"order":9}'


async def test_what_another_peer_cannot_take_is_never_dropped_in_silence(
    start_mesh, start_peer, connect
):
    agent, model = (
        await start_peer({"status": "ok", "result": "Ok."}),
        await start_peer(says("Ok.")),
    )
    client = connect(await start_mesh(peers=[peer("a", agent), model_peer("m", model, "talk")]))
    with pytest.raises(openai.BadRequestError, match="100,000 characters"):
        await reply_to(client, "x" * 100_001, model="work")
    assert not agent.calls
    await reply_to(client, "x" * 100_001, model="talk")
    assert model.calls[0].json["messages"] == [user("x" * 100_001)]
    assert "did not get the attachment" in await reply_to(client, [user([IMAGE])], model="work")


@pytest.mark.parametrize("protocol", ["openai", "a2a"])
async def test_the_first_token_comes_before_the_last_is_made(
    start_mesh, start_peer, connect, cleanup, protocol
):
    go_on = asyncio.Event()
    entry = model_peer("m", await start_peer(says("Once é", go_on, " upon")))
    if protocol == "a2a":
        story = write("Once é", " upon", before_last=go_on)
        agent = await cleanup.enter_async_context(sdk_peer(story, streaming=True))
        entry = peer("a", agent, protocol="a2a")
    client, text = connect(await start_mesh(peers=[entry])), ""
    async with client.chat.completions.stream(
        model="work", messages=[user("Tell")], stream_options={"include_usage": True}
    ) as reply:
        async for event in reply:
            text += event.delta if event.type == "content.delta" else ""
            if text == "Once é":
                go_on.set()
        final = await reply.get_final_completion()
    [choice] = final.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "Once é upon")
    assert (choice.finish_reason, final.model) == ("stop", "work")
    assert final.usage.total_tokens == (150 if protocol == "openai" else 0)


async def test_a_stream_that_breaks_raises_and_does_not_fail_over(start_mesh, start_peer, connect):
    first = await start_peer(lambda _: events(chunk(content="Half")))
    second = await start_peer(says("Spare."))
    peers = [model_peer("a", first, quality=1, idempotent=True)]
    peers += [model_peer("b", second, quality=0.1, idempotent=True)]
    client = connect(await start_mesh(peers=peers, router={"selection": "best"}))
    with pytest.raises(openai.APIError, match="ended before the completion"):
        await reply_to(client, "Go", model="work", stream=True)
    assert not second.calls


@pytest.mark.parametrize(
    ("behaviour", "http", "words"),
    [
        (status(429, Retry_After="7"), 429, "Nothing ran"),
        (status(400, json.dumps({"error": {"message": "Too long."}})), 400, "Too long"),
        (status(500), 502, "HTTP 500"),
    ],
)
async def test_a_failure_before_any_output_keeps_its_status(
    start_mesh, start_peer, connect, stream, behaviour, http, words
):
    mesh = await start_mesh(peers=[model_peer("m", await start_peer(behaviour))])
    with pytest.raises(openai.APIStatusError, match=words) as raised:
        await reply_to(connect(mesh), "Go", model="work", stream=stream)
    assert raised.value.status_code == http
    assert raised.value.response.headers.get("Retry-After") == ("7" if http == 429 else None)
    assert (await mesh.outcome(raised.value.request_id))["attempts"][0]["peer"] == "m"


async def test_tokens_and_policy_apply_as_on_any_endpoint(start_mesh, start_peer, connect):
    agent = await start_peer()
    peers = [peer("a", agent, "tools/read"), peer("b", agent, "barred")]
    peers += [peer("c", agent, "new", trust="unverified")]
    mesh = await start_mesh(peers=peers, callers=[caller("app", allow=["tools/read", "new"])])
    client = connect(mesh, token_of("app"))
    assert [model.id async for model in client.models.list()] == ["auto", "tools/read"]
    assert (await client.models.retrieve("tools/read")).id == "tools/read"
    with pytest.raises(openai.NotFoundError):
        await client.models.retrieve("barred")
    with pytest.raises(openai.PermissionDeniedError):
        await reply_to(client, "Go", model="barred")
    with pytest.raises(openai.AuthenticationError) as raised:
        await reply_to(connect(mesh, "wrong"), "Go", model="tools/read")
    assert raised.value.type == "authentication_error" and not agent.calls


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"model": None}, "model"),
        ({"model": "gpt-unknown"}, "model"),
        ({"messages": []}, "messages"),
        ({"messages": "Hi"}, "messages"),
        ({"messages": [user(" ")]}, "messages"),
        ({"messages": [user("a")] * 10_001}, "messages"),
        ({"messages": [user("Hi"), "Hi"]}, "messages[1]"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": [user(None)]}, "messages[0].content"),
        ({"messages": [user(["Hi"])]}, "messages[0].content[0]"),
        ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text"),
        ({"stream": "yes"}, "stream"),
        ({"stream_options": True}, "stream_options"),
        ({"tools": {}}, "tools"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"n": 0}, "n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_malformed_request_names_its_field(start_mesh, changes, param):
    mesh = await start_mesh(peers=[])
    reply = await mesh.post(PATH, json={"model": "auto", "messages": [user("Hi")]} | changes)
    error = reply.json()["error"]
    assert reply.is_client_error and error.keys() == {"message", "type", "param", "code"}
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert error["message"].startswith(f"{param}: ")


async def test_a_body_that_is_not_json_gets_the_same_shape(start_mesh):
    reply = await (await start_mesh(peers=[])).post(PATH, content=b"{")
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
