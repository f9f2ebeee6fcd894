"""What the A2A transport makes of a peer's stream."""

import asyncio
import json
from dataclasses import replace

import pytest

from intentmesh.hosts.secrets import HostSecrets
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock
from intentmesh.protocols.a2a import attempt
from intentmesh.protocols.a2a.peer import A2aTransport
from intentmesh.protocols.a2a.peer_card import read_card
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh_core.model import limits
from intentmesh_core.model.conversation import PeerIds, RequestDetails
from tests.a2a.scripted import calls, card, chunk, error, events, result, task, update
from tests.net.wire import Heard, WireServer, call_to, reply
from tests.support.a2a import ask_then_book, write

VERSIONS = pytest.mark.parametrize("version", ["1.0", "0.3"])
OPENS = task("SUBMITTED"), chunk("a", append=False)
DONE = update("COMPLETED")


@pytest.fixture
def transport(cleanup):
    http = HttpClient()
    cleanup.push_async_callback(http.close)
    return A2aTransport(PeerHttp(http, HostSecrets(), Clock()))


def call_for(agent, text="go", auth=None, **details):
    peer = {"protocol": "a2a"} | ({"auth": auth} if auth else {})
    call = call_to(agent.url, peer=peer, text=text, idempotency_key=text)
    return replace(call, observer=Heard(), details=RequestDetails(**details))


@VERSIONS
async def test_chunks_arrive_as_they_are_written(transport, start_sdk_peer, version):
    go_on = asyncio.Event()
    behaviour = write("Hel", "lo", before_last=go_on)
    call = call_for(await start_sdk_peer(behaviour, version=version, streaming=True))
    sending, heard = asyncio.create_task(transport.send(call)), call.observer
    await heard.arrived.wait()
    assert (heard.deltas, heard.reports) == (["Hel"], [("thinking", None)])
    go_on.set()
    assert ((await sending).result, heard.deltas) == ("Hello", ["Hel", "lo"])


@VERSIONS
@pytest.mark.parametrize("streaming", [True, False])
async def test_a_stopped_attempt_cancels_its_task(transport, start_sdk_peer, version, streaming):
    behaviour = write("a", "b", before_last=asyncio.Event())
    agent = await start_sdk_peer(behaviour, version=version, streaming=streaming)
    call = call_for(agent)
    sending = asyncio.create_task(transport.send(call))
    await call.observer.arrived.wait()
    call.observer.stopping = True
    sending.cancel()
    await asyncio.wait([sending])
    assert (sending.cancelled(), agent.cancelled.is_set()) == (True, True)


@VERSIONS
async def test_a_task_is_followed_again_without_being_sent_again(
    transport, start_sdk_peer, version
):
    go_on = asyncio.Event()
    behaviour = write("a", "b", "c", before_last=go_on)
    agent = await start_sdk_peer(behaviour, version=version, streaming=True)
    first, second = call_for(agent), call_for(agent)
    sending = asyncio.create_task(transport.send(first))
    await first.observer.arrived.wait()
    sending.cancel()
    await asyncio.wait([sending])
    resuming = asyncio.create_task(transport.resume(second, first.observer.ids))
    await second.observer.arrived.wait()
    go_on.set()
    assert (await resuming).result == "".join(second.observer.deltas) == "abc"
    assert (len(agent.calls), agent.cancelled.is_set()) == (1, False)


@VERSIONS
async def test_a_streamed_question_is_answered(transport, start_sdk_peer, version):
    agent = await start_sdk_peer(ask_then_book, version=version, streaming=True)
    asked = await transport.send(call_for(agent, "book"))
    assert asked.result["question"] == "Which day?"
    ids = {"task_id": asked.details.task_id, "context_id": asked.details.context_id}
    assert (await transport.send(call_for(agent, "Monday", **ids))).result == "booked for Monday"


def text_parts(state, *texts):
    return task(state, *({"text": text} for text in texts))


@pytest.mark.parametrize(
    ("script", "deltas", "whole"),
    [
        ({"stream": events(*OPENS, chunk("b"), chunk(""), DONE)}, ["a", "b"], "ab"),
        ({"stream": events(chunk("a"), chunk("b"), DONE)}, ["a", "b"], "ab"),
        ({"stream": events(*OPENS, chunk("ab", append=False), DONE)}, ["a", "b"], "ab"),
        ({"stream": events(*OPENS, chunk("x", append=False), chunk("y"), DONE)}, ["a"], "xy"),
        ({"stream": events(*OPENS, text_parts("COMPLETED", "ab"))}, ["a", "b"], "ab"),
        ({"stream": events(*OPENS, update("FAILED", final=False), DONE)}, ["a"], "a"),
        ({"stream": events(*OPENS, result({"message": {"parts": []}}))}, ["a"], "a"),
        ({"stream": events(result({"message": {"parts": [{"text": "a"}]}}))}, [], "a"),
        ({"stream": events(*OPENS, " ", DONE | {"id": "1"})}, ["a"], "a"),
        (
            {"stream": events(*OPENS, result({"status_update": {"status": {"state": 3}}}))},
            ["a"],
            "a",
        ),
        ({"stream": text_parts("COMPLETED", "a")}, [], "a"),
        ({"stream": error(-32601), "send": text_parts("COMPLETED", "a")}, [], "a"),
        ({"stream": events(*OPENS), "get": text_parts("COMPLETED", "a", "b")}, ["a", "b"], "ab"),
        (
            {
                "stream": events(*OPENS),
                "get": text_parts("WORKING", "a", "b"),
                "subscribe": events(text_parts("WORKING", "a", "b", "c"), chunk("d"), DONE),
            },
            ["a", "b", "c", "d"],
            "abcd",
        ),
        (
            {
                "stream": events(*OPENS),
                "get": [text_parts("WORKING", "a"), text_parts("COMPLETED", "a", "b", "c")],
                "subscribe": events(chunk("c"), DONE),
            },
            ["a", "bc"],
            "abc",
        ),
    ],
    ids=[
        "chunks",
        "no task first",
        "repeated whole",
        "rewritten",
        "snapshot last",
        "recovers",
        "message last",
        "message only",
        "blank event and text id",
        "protobuf spellings",
        "plain reply",
        "no such method",
        "breaks",
        "subscribed again",
        "subscription with a gap",
    ],
)
async def test_the_text_has_no_gap_and_no_repeat(transport, start_agent, script, deltas, whole):
    agent = await start_agent(**script)
    call = call_for(agent)
    got = await transport.send(call)
    assert (got.outcome, got.result, call.observer.deltas) == ("ok", whole, deltas)
    assert len(calls(agent, "SendStreamingMessage")) == 1


async def test_more_chunks_than_a_task_may_have_parts_are_one_text(transport, start_agent):
    count = limits.A2A_ENTRIES + 1
    agent = await start_agent(stream=events(*[chunk("a")] * count, DONE))
    assert (await transport.send(call_for(agent))).result == "a" * count


@pytest.mark.parametrize(
    ("after", "outcome", "cause"),
    [
        ([], "lost", "ended before the task"),
        (["{"], "malformed", "not JSON"),
        ([chunk(1)], "malformed", "must be a string"),
        ([result({})], "malformed", "must hold"),
        ([update("COMPLETED", taskId="t2")], "malformed", "began with"),
        ([chunk("x" * limits.MIB)] * 5, "too_large", "5 MiB"),
        ([chunk("x" * limits.MIB, id=id) for id in "bacde"], "too_large", "5 MiB"),
        ([error(-32009, "odd")], "error", "odd"),
        ([error(-32601, "odd")], "failed", "odd"),
        ([update("REJECTED")], "error", "rejected"),
        ([update("FAILED", says="card declined")], "error", "card declined"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_half_a_stream_never_looks_whole(transport, start_agent, after, outcome, cause):
    agent = await start_agent(stream=events(*OPENS, *after), get=error(-32001))
    got = await transport.send(call_for(agent))
    assert (got.outcome, got.result, calls(agent)) == (outcome, None, [])
    assert cause in got.message


async def test_a_stalled_stream_gives_way_once_its_task_is_over(transport, cleanup, monkeypatch):
    monkeypatch.setattr(attempt, "QUIET_S", 0.01)
    server, states = await WireServer().start(), ["WORKING", "COMPLETED", "COMPLETED"]
    cleanup.push_async_callback(server.stop)

    async def answer(writer):
        if not server.seen[-1].body:
            writer.write(reply(card(server.url, capabilities={"streaming": True})))
        elif server.seen[-1].json()["method"] == "GetTask":
            writer.write(reply(text_parts(states.pop(0), "a", "b")))
        else:
            start = "".join(f"data: {json.dumps(each)}\n\n" for each in OPENS).encode()
            writer.write(reply(start, content_type="text/event-stream", content_length=10_000))

    server.answer = answer
    call = call_for(server)
    assert ((await transport.send(call)).result, call.observer.deltas) == ("ab", ["a", "b"])


async def test_an_error_from_the_agents_own_code_is_not_sent_again(transport, start_agent):
    agent = await start_agent(stream=error(-32004), send=task("COMPLETED"))
    assert ((await transport.send(call_for(agent))).outcome, calls(agent)) == ("declined", [])


async def test_a_task_that_cannot_be_found_again_is_lost(transport, start_agent):
    call = call_for(await start_agent(get=error(-32001)))
    assert (await transport.resume(call, PeerIds(task_id="t1"))).outcome == "lost"


async def test_a_token_is_kept_out_of_the_stream(transport, start_agent, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", "s3cret-token")
    said = update("WORKING", says="s3cret-token"), chunk("s3cr"), chunk("et-token")
    agent = await start_agent(stream=events(*OPENS, *said, DONE))
    call = call_for(agent, auth={"type": "bearer", "token_env": "AGENT_TOKEN"})
    assert (await transport.send(call)).result == "".join(call.observer.deltas) == "a[redacted]"
    assert call.observer.reports == [("[redacted]", None)]


@pytest.mark.parametrize(
    ("given", "named", "used"),
    [
        ("http://127.0.0.1:9001/", "http://0.0.0.0:9001/rpc", "http://127.0.0.1:9001/rpc"),
        ("http://127.0.0.1:9001/", "http://[::]:80/", "http://127.0.0.1:9001/"),
        ("http://127.0.0.1:9001/", "http://localhost:9001/", "http://127.0.0.1:9001/"),
        ("https://agent.example/", "http://localhost:8000/", "https://agent.example/"),
        ("https://agent.example/", "http://agent.example/a2a", "https://agent.example/a2a"),
    ],
)
def test_a_cards_listen_address_gives_way_to_the_operators(given, named, used):
    call = call_to(given)
    assert read_card(card(named), given, call.peer, call.catalogue).discovered["endpoint"] == used
