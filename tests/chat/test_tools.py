"""Tool calls, and a model's other output that is not text."""

import asyncio

import openai
import pytest

from tests.support.chat import chunk, completion, events, model_peer, reply_to, says, user
from tests.support.meshes import peer

CALLS = [
    {"id": id, "type": "function", "function": {"name": "look_up", "arguments": arguments}}
    for id, arguments in (("call_1", '{"city": "Paris"}'), ("call_2", '{"city": "Rome"}'))
]


def call_chunks(index, call):
    name, arguments = call["function"].values()
    start = call | {"index": index, "function": {"name": name, "arguments": ""}}
    pieces = [{"index": index, "function": {"arguments": piece}} for piece in arguments]
    return [chunk(tool_calls=[piece]) for piece in (start, *pieces)]


def calls_tools(*before_end):
    def behaviour(seen):
        if seen.json["messages"][-1]["role"] == "tool":
            return says("Sunny in both.")(seen)
        if not seen.json.get("stream"):
            return completion(None, finish="tool_calls", tool_calls=CALLS)
        pieces = [piece for pair in enumerate(CALLS) for piece in call_chunks(*pair)]
        return events(*pieces, *before_end, chunk("tool_calls"), "[DONE]")

    return behaviour


async def choice_for(client, messages, stream, **options):
    options = {"model": "auto", "messages": messages} | options
    if not stream:
        return (await client.chat.completions.create(**options)).choices[0]
    async with client.chat.completions.stream(**options) as reply:
        return (await reply.get_final_completion()).choices[0]


def calls_of(choice):
    kept = {"id": True, "type": True, "function": {"name", "arguments"}}
    return [call.model_dump(include=kept) for call in choice.message.tool_calls]


async def test_a_round_trip_returns_to_the_model_that_called(
    start_mesh, start_peer, connect, stream
):
    model, other = await start_peer(calls_tools()), await start_peer()
    peers = [model_peer("m", model, skills=[{"id": "weather", "keywords": ["weather"]}])]
    peers += [peer("other", other, skills=[{"id": "billing", "keywords": ["invoice"]}])]
    first, second = connect(await start_mesh(peers=peers)), connect(await start_mesh())
    messages = [user("How is the weather?")]
    choice = await choice_for(first, messages, stream)
    assert (choice.finish_reason, calls_of(choice)) == ("tool_calls", CALLS)
    messages += [{"role": "assistant", "content": None, "tool_calls": CALLS}]
    messages += [{"role": "tool", "tool_call_id": c["id"], "content": "invoice"} for c in CALLS]
    assert await reply_to(second, messages, stream=stream) == "Sunny in both."
    assert model.calls[1].json["messages"] == messages and not other.calls


async def test_a_round_trip_is_confirmed_once(start_mesh, start_peer, connect, stream):
    model = await start_peer(calls_tools())
    skills = [{"id": "weather", "keywords": ["weather"], "effect": "destructive"}]
    client = connect(await start_mesh(peers=[model_peer("m", model, skills=skills)]))
    messages = [user("Change the weather")]
    asked = await reply_to(client, messages, stream=stream, seed=7)
    messages += [{"role": "assistant", "content": asked}, user("yes")]
    assert calls_of(await choice_for(client, messages, stream)) == CALLS
    assert (model.calls[0].json["messages"], model.calls[0].json["seed"]) == (messages[:1], 7)
    messages += [{"role": "assistant", "content": None, "tool_calls": CALLS}]
    messages += [{"role": "tool", "tool_call_id": "call_1", "content": "Done"}]
    assert await reply_to(client, messages, stream=stream) == "Sunny in both."
    assert model.calls[1].json["messages"] == messages


async def test_a_tool_call_streams_piece_by_piece(start_mesh, start_peer, connect):
    go_on, got = asyncio.Event(), []
    client = connect(
        await start_mesh(peers=[model_peer("m", await start_peer(calls_tools(go_on)))])
    )
    sent = [c["choices"][0]["delta"] for pair in enumerate(CALLS) for c in call_chunks(*pair)]
    reply = await client.chat.completions.create(model="work", messages=[user("Go")], stream=True)
    async for each in reply:
        delta = each.choices[0].delta.to_dict()
        got += [delta] if "tool_calls" in delta else []
        if len(got) == len(sent):
            go_on.set()
    assert got == sent


@pytest.mark.parametrize("streams", [(True, True), (True, False), (False, True)], ids=str)
async def test_a_replay_has_the_same_tool_calls(start_mesh, start_peer, connect, streams):
    model = await start_peer(calls_tools())
    client = connect(await start_mesh(peers=[model_peer("m", model)]))
    options = {"model": "work", "extra_headers": {"Idempotency-Key": "k"}}
    for stream in streams:
        choice = await choice_for(client, [user("Go")], stream, **options)
        assert (choice.finish_reason, calls_of(choice)) == ("tool_calls", CALLS)
    assert len(model.calls) == 1


async def test_a_tool_result_never_repeats_a_request_at_another_kind_of_peer(
    start_mesh, start_peer, connect
):
    agent = await start_peer()
    client = connect(await start_mesh(peers=[peer("a", agent)]))
    messages = [user("Pay"), {"role": "assistant", "tool_calls": CALLS}]
    messages += [{"role": "tool", "tool_call_id": "call_1", "content": "1"}]
    with pytest.raises(openai.BadRequestError, match="tool's result"):
        await reply_to(client, messages, model="work")
    assert not agent.calls


async def test_reasoning_and_further_choices_pass_through(start_mesh, start_peer, connect):
    pieces = [chunk(reasoning_content="Hm"), chunk(reasoning_content="m."), chunk(content="A")]
    pieces += [chunk(index=1, content="B"), chunk(content="a"), chunk(index=1, content="b")]
    model = await start_peer(lambda _: events(*pieces, chunk("stop"), chunk("stop", 1), "[DONE]"))
    client = connect(await start_mesh(peers=[model_peer("m", model)]))
    options = {"model": "work", "messages": [user("Go")], "extra_headers": {"Idempotency-Key": "k"}}
    for _ in ("live", "replayed"):
        async with client.chat.completions.stream(n=2, **options) as reply:
            choices = (await reply.get_final_completion()).choices
        assert [choice.message.content for choice in choices] == ["Aa", "Bb"]
        assert choices[0].message.reasoning_content == "Hmm."


async def test_a_credential_that_is_split_across_pieces_is_redacted(
    start_mesh, start_peer, connect, monkeypatch, stream
):
    monkeypatch.setenv("MODEL_KEY", key := "sk-marker-0123456789")
    call = CALLS[0] | {"function": {"name": "look_up", "arguments": f'"{key}" is sk-'}}
    pieces = [*(chunk(content=letter) for letter in key), *call_chunks(0, call)]
    model = await start_peer(lambda _: events(*pieces, "[DONE]"))
    auth = {"type": "bearer", "token_env": "MODEL_KEY"}
    client = connect(await start_mesh(peers=[model_peer("m", model, auth=auth)]))
    choice = await choice_for(client, [user("Go")], stream, model="work")
    assert choice.message.content == "[redacted]"
    assert choice.message.tool_calls[0].function.arguments == '"[redacted]" is sk-'
