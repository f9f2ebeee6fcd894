"""Streams and sessions with one spoilt message: it is its sender's error, and never ours."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import given, note, settings
from hypothesis import strategies as st

from intentmesh.net.exchange import HttpFailure
from intentmesh.protocols.mcp import wire
from tests.a2a import scripted as a2a
from tests.robustness import polyglot
from tests.robustness.fenced import SCALE
from tests.robustness.spoiling import HEADER_TEXT, spoilers
from tests.support.meshes import as_caller, peer

OPERATOR = as_caller("operator") | {"Accept": "application/json, text/event-stream"}
REPLAY = [sys.executable, "-S", str(Path(__file__).with_name("replay_server.py"))]
TEXT = "día 🙂 one"
FORM = {"properties": {"age": {"type": "integer", "enum": [1, 2]}}, "required": ["age"]}
ELICIT = {"method": "elicitation/create", "params": {"message": "Age?", "requestedSchema": FORM}}


def rpc(id=None, **fields):
    return {"jsonrpc": "2.0", **({} if id is None else {"id": id}), **fields}


ENVELOPE = [
    ("progress", {"message": "begun", "fraction": 0.5}),
    *(("delta", {"text": piece}) for piece in (TEXT[:4], TEXT[4:])),
    ("answer", {"status": "ok", "result": TEXT, "cost_usd": 0, "http": 200}),
]
A2A = [
    a2a.task("WORKING", *polyglot.PARTS),
    a2a.update("WORKING", "begun", metadata={"a": 1}, final=False),
    a2a.chunk("a", id="b", append=False),
    a2a.chunk("b", id="b"),
    a2a.update("COMPLETED", "done"),
]
_PROGRESS = {"progressToken": "<id>", "progress": 1, "total": 2, "message": "begun"}
_RESULT = rpc("<id>", result={"content": [{"type": "text", "text": "done"}]})
MCP = [
    rpc(method="notifications/progress", params=_PROGRESS),
    rpc(method="notifications/message", params={"level": "info", "data": {"a": 1}}),
    rpc("p", method="ping"),
    rpc("q", **ELICIT),
    rpc(method="notifications/cancelled", params={"requestId": "q"}),
    [rpc(method="notifications/tools/list_changed")],
    _RESULT,
]
ASKS = rpc("<id>", result={"resultType": "input_required", "inputRequests": {"k": ELICIT}})
ASKS["result"]["requestState"] = "s"


class Streaming:
    """The peers that stream. Each answers work with `self.data`, one event for each entry."""

    def __init__(self, rig):
        self.rig, self.data, self.outboxes = rig, [], []

    def __call__(self, seen):
        kind, body = seen.path.split("/")[1], json.loads(seen.raw or "{}")
        if kind == "a2a-stream" and not seen.raw:
            return a2a.card(f"{self.rig.peer.url}{kind}", capabilities={"streaming": True})
        if kind == "sse":
            return web.Response(status=405) if seen.raw else self._old_stream()
        if kind in ("mcp", "messages", "stateless") and not ("id" in body and "method" in body):
            return web.Response(status=202 if seen.raw else 405)
        events = self._events(kind, body)
        if kind == "messages":
            self.outboxes[int(seen.path.split("/")[2])].put_nowait(events)
            return web.Response(status=202)
        return web.Response(body=events, content_type="text/event-stream")

    def _events(self, kind, body):
        data, method = self.data, body.get("method")
        if kind == "envelope":
            names = [name.encode() for name, _ in ENVELOPE]
            return b"".join(map(b"event: %b\ndata: %b\n\n".__mod__, zip(names, data, strict=True)))
        if method in ("server/discover", "initialize", "tools/list"):
            reply = polyglot.reply_to("", "/mcp", json.dumps(body))
            if kind == "stateless" and method == "server/discover":
                reply["result"] = {"supportedVersions": [wire.STATELESS]}
            data = [json.dumps(reply).encode()]
        elif kind == "stateless" and body["params"].keys() & {"requestState", "inputResponses"}:
            data = [json.dumps(_RESULT).encode()]
        events = b"".join(b"data: %b\n\n" % each for each in data)
        return events.replace(b'"<id>"', json.dumps(body.get("id")).encode())

    def _old_stream(self):
        async def stream():
            self.outboxes.append(outbox := asyncio.Queue())
            yield b"event: endpoint\ndata: /messages/%d\n\n" % (len(self.outboxes) - 1)
            while True:
                yield await outbox.get()

        return web.Response(body=stream(), content_type="text/event-stream")


@pytest.fixture(scope="module")
def streaming(rig):
    def behaviour(seen):
        if seen.raw and seen.json.get("method") in ("GetTask", "CancelTask"):
            return a2a.task("COMPLETED", says="done")
        return streaming(seen)

    streaming, url = Streaming(rig), rig.peer.url
    rig.peer.behaviour = lambda seen: (
        rig.reply(seen) if seen.path.startswith(("/a2a/", "/hercules")) else behaviour(seen)
    )
    stdio = peer("stdio", "", protocol="mcp", command=REPLAY)
    rig.run(
        rig.add(
            peer("a2a-stream", f"{url}a2a-stream", protocol="a2a"),
            peer("sse", f"{url}sse", protocol="mcp"),
            peer("stateless", f"{url}stateless", "ask", protocol="mcp"),
            stdio,
        )
    )
    return streaming


def send(streaming, messages, which=None, spoil=None):
    """Have the peers send these messages next, of which number `which` is spoilt."""
    which = None if which is None else which % len(messages)
    data = [spoil(m) if at == which else json.dumps(m).encode() for at, m in enumerate(messages)]
    if messages is MCP:  # so that a call whose result has lost its id still ends
        data.append(json.dumps(_RESULT).encode())
    streaming.data = data
    (streaming.rig.folder / "output").write_bytes(b"\n".join(data))


def documents_in(rig, reply):
    """Check that there was no fault, and give the JSON of the reply or of each of its events."""
    assert rig.take_faults() == []
    assert reply.status_code != 500
    texts = [reply.text] if reply.text else []
    if reply.headers.get("content-type", "").startswith("text/event-stream"):
        texts = re.findall("^data: (.*)", reply.text, re.MULTILINE)
    return [json.loads(text, parse_constant=pytest.fail) for text in texts]


def through(rig, door, recipient, **fields):
    rig.run(rig.mesh.health.reset_breaker(recipient))
    asked = {"request_id": next(rig.ids), "intent": "work", "recipient": recipient, "text": "a"}
    path, body = polyglot.DOORS[door](asked | {"timeout_ms": 2000} | fields)
    if door == "mcp":
        body["params"]["_meta"] = {"progressToken": 1}
    elif door != "native":
        body["method"] = "SendStreamingMessage" if door == "a2a 1.0" else "message/stream"
    return documents_in(rig, rig.client.post(path, json=body, headers=OPERATOR))


DOORS = st.sampled_from(["native", "a2a 1.0", "a2a 0.3", "mcp"])
STREAMS = {"envelope": [data for _, data in ENVELOPE], "a2a-stream": A2A}
STREAMS |= dict.fromkeys(("mcp", "sse", "stdio"), MCP)


@pytest.mark.parametrize("recipient", STREAMS)
def test_each_stream_works_while_nothing_is_spoilt(rig, streaming, recipient):
    send(streaming, STREAMS[recipient])
    events = through(rig, "native", recipient)
    assert events[-1]["status"] == "ok"
    assert any(event.get("message") == "begun" for event in events)


@pytest.mark.parametrize("recipient", STREAMS)
@settings(max_examples=20 * SCALE)
@given(DOORS, st.sampled_from(range(140)), spoilers())
def test_a_spoilt_event_is_its_peers_error(rig, streaming, recipient, door, which, spoil):
    send(streaming, STREAMS[recipient], which, spoil)
    note(streaming.data)
    assert through(rig, door, recipient)


def stateless(rig, method, params, spoil=None, path="/mcp/tools"):
    meta = {wire.VERSION_KEY: wire.STATELESS, wire.CAPABILITIES_KEY: {"elicitation": {}}}
    body = rpc(1, method=method, params=params | {"_meta": meta})
    headers = {"MCP-Protocol-Version": wire.STATELESS, "Mcp-Method": method, "Mcp-Name": "ask"}
    content = spoil(body) if spoil else json.dumps(body)
    if spoil:
        note(content)
    return documents_in(rig, rig.client.post(path, content=content, headers=OPERATOR | headers))


ANSWERS = [
    {"input_responses": {"k": {"action": "accept", "content": {"age": 1}}}},
    {"age": 1},
    "2",
]


@settings(max_examples=40 * SCALE)
@given(st.sampled_from(["question", "answer"]), st.sampled_from([None, *ANSWERS]), spoilers())
def test_a_spoilt_question_or_answer_is_never_a_fault(rig, streaming, spoilt, payload, spoil):
    """With no payload, the caller is an MCP client that is asked for input."""
    send(streaming, [ASKS], 0 if spoilt == "question" else None, spoil)
    note(streaming.data)
    if payload is None:
        rig.run(rig.mesh.health.reset_breaker("stateless"))
        call = {"name": "ask", "arguments": {}}
        result = stateless(rig, "tools/call", call)[-1].get("result", {})
        assert spoilt == "question" or result["resultType"] == "input_required"
        call |= {"requestState": result.get("requestState")}
        call |= {"inputResponses": ANSWERS[0]["input_responses"]}
        stateless(rig, "tools/call", call, spoil if spoilt == "answer" else None)
        return
    asked = through(rig, "native", "stateless", intent="ask")[-1]
    assert spoilt == "question" or asked["result"]["state"] == "input-required"
    answer = spoil(payload) if spoilt == "answer" else json.dumps(payload).encode()
    body = b'{"follows": "%b", "intent": "ask", "payload": %b}'
    note(body := body % (asked["request_id"].encode(), answer))
    documents_in(rig, rig.client.post("/v1/delegate", content=body, headers=OPERATOR))


OF_A_CLIENT = [
    rpc(1, method="initialize", params={"capabilities": {"elicitation": {"form": {}}}}),
    rpc(1, method="tools/list", params={"cursor": "work"}),
    rpc(1, method="logging/setLevel", params={"level": "info"}),
    rpc(method="notifications/cancelled", params={"requestId": 7, "reason": "r"}),
    rpc("asked-1", result={"action": "accept", "content": {"age": 1}}),
    rpc(1, method="tools/call", params={"name": "search", "arguments": {"query": "a", "limit": 2}}),
    rpc(
        1,
        method="tools/call",
        params={
            "name": "delegate",
            "arguments": {"text": "work", "recipient": "envelope", "conversation_id": "c"},
            "_meta": {"progressToken": 1, "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"},
        },
    ),
]


@settings(max_examples=60 * SCALE)
@given(st.sampled_from(["/mcp", "/mcp/tools"]), st.sampled_from(OF_A_CLIENT), spoilers())
def test_a_spoilt_message_in_a_session_is_never_a_fault(rig, streaming, path, message, spoil):
    send(streaming, STREAMS["envelope"])
    headers = OPERATOR | {"Mcp-Session-Id": "0" * 32, "MCP-Protocol-Version": "2025-11-25"}
    note(body := spoil(message))
    documents_in(rig, rig.client.post(path, content=body, headers=headers))


EVENT_IDS = st.one_of(st.integers(0, 16_000_000), st.integers(0, 10**17)).map(b"%d".__mod__)


@settings(max_examples=40 * SCALE)
@given(st.one_of(EVENT_IDS, HEADER_TEXT))
def test_any_event_id_gives_the_end_of_the_text_or_a_refusal(rig, streaming, id):
    send(streaming, STREAMS["envelope"])
    through(rig, "native", "envelope", request_id="followed")
    reply = rig.client.get(
        "/v1/delegations/followed/events", headers=OPERATOR | {"Last-Event-ID": id}
    )
    *events, answer = documents_in(rig, reply)
    assert answer["status"] == "ok" or answer["error"]["code"] in ("bad_event_id", "superseded")
    assert TEXT.endswith("".join(event.get("text", "") for event in events))


HEX = "0123456789abcdefABx"
TRACE_PARTS = [st.text(HEX, min_size=size, max_size=size + 1) for size in (2, 32, 16, 2)]
TRACEPARENTS = st.tuples(*TRACE_PARTS).map("-".join) | st.from_regex(
    r"[0f]{2}-[0a]{32}-[0b]{16}-0[01](-[!-~]{0,300})?", fullmatch=True
)


@settings(max_examples=20 * SCALE)
@given(TRACEPARENTS, HEADER_TEXT, HEADER_TEXT)
def test_a_trace_header_is_passed_on_as_it_is_or_left_out(rig, streaming, parent, state, baggage):
    send(streaming, STREAMS["envelope"])
    rig.run(rig.mesh.health.reset_breaker("envelope"))
    sent = {"traceparent": parent.encode(), "tracestate": state, "baggage": baggage}
    body = {"intent": "work", "recipient": "envelope"}
    reply = rig.client.post("/v1/delegate", json=body, headers=OPERATOR | sent)
    assert documents_in(rig, reply)[-1]["status"] == "ok"
    for name in ("tracestate", "baggage"):
        assert rig.peer.calls[-1].headers.get(name, "").encode() in (b"", sent[name])
    passed_on = rig.peer.calls[-1].headers.get("traceparent")
    assert passed_on is None or re.match("[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-", passed_on)


def test_the_fence_holds_below_the_http_client_too(rig):
    """Both refusals come before any socket is connected. The port is the mesh's own."""
    with pytest.raises(HttpFailure):
        rig.mesh.http.open("GET", rig.url)
    with pytest.raises(OSError, match="only its own peer"):
        rig.run(asyncio.open_connection("127.0.0.1", rig.client.base_url.port))
