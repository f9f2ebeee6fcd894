"""`envelope` and `http` peers that answer with server-sent events."""

import asyncio
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentmesh.net import connector
from intentmesh.protocols.envelope.peer import EnvelopeTransport
from intentmesh.protocols.http.peer import HttpTransport
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh_core.model import limits
from tests.net.wire import Heard, call_to, reply
from tests.support.meshes import peer
from tests.support.peers import status

SECRET = "s3cret/+marker"
BEARER = {"auth": {"type": "bearer", "token_env": "NET_TEST_TOKEN"}}
HEAD = b"HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
END, BREAK, STALL = object(), object(), object()


def event(name, data):
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


def delta(text):
    return event("delta", {"text": text})


def answer(result="ab", status="ok", **fields):
    return event("answer", {"status": status, "result": result, **fields})


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def ask(peer_http, server, heard, monkeypatch):
    monkeypatch.setenv("NET_TEST_TOKEN", SECRET)

    async def ask(transport, *steps, head=b"", timeout_s=20):
        async def stream(writer):
            if server.seen[-1].line.startswith("DELETE"):
                return writer.write(reply())
            writer.write(HEAD + head + b"\r\n")
            for step in steps:
                if step is STALL:
                    return None
                if step is BREAK:
                    await heard.arrived.wait()
                    return writer.transport.abort()
                data = b"" if step is END else step.encode()
                writer.write(b"%x\r\n%s\r\n" % (len(data), data))
            return None

        server.answer = stream
        call = replace(call_to(server.url, peer=BEARER), observer=heard, timeout_s=timeout_s)
        return await transport(peer_http).send(call)

    return ask


async def test_an_envelope_stream_ends_at_its_answer_though_it_stays_open(ask, heard, server):
    progress = event("progress", {"message": "half", "fraction": 0.5})
    other = event("attempt", {}), ": keep-alive\n\n"
    got = await ask(
        EnvelopeTransport, *other, progress, delta("a"), delta("b"), answer(cost_usd=1), STALL
    )
    assert (got.outcome, got.result, got.cost_usd) == ("ok", "ab", 1)
    assert ("".join(heard.deltas), heard.reports) == ("ab", [("half", 0.5)])
    assert "text/event-stream" in server.seen[0].headers["accept"]


async def test_an_http_peers_result_is_the_join_of_its_events(ask, heard):
    got = await ask(HttpTransport, "data: a\n\n", "event: x\ndata:  b\ndata: c\n\n", END)
    assert (got.outcome, got.result, heard.deltas) == ("ok", "a b\nc", ["a", " b\nc"])


@pytest.mark.parametrize(
    ("transport", "steps", "outcome", "cause"),
    [
        (EnvelopeTransport, [END], "lost", "before its `answer`"),
        (EnvelopeTransport, [BREAK], "lost", "connection closed"),
        (EnvelopeTransport, ["event: delta\ndata: {\n\n", answer()], "malformed", "not JSON"),
        (EnvelopeTransport, [delta(1), answer()], "malformed", "string `text`"),
        (EnvelopeTransport, [event("progress", {"fraction": "x"})], "malformed", "`fraction`"),
        (EnvelopeTransport, [event("answer", [])], "malformed", "`status`"),
        (EnvelopeTransport, [delta("x" * limits.MIB)] * 5, "too_large", "5 MiB"),
        (EnvelopeTransport, [answer(status="rejected", error="no")], "error", "no"),
        (EnvelopeTransport, [answer(status="error", error="bug", http=500)], "failed", "bug"),
        (HttpTransport, [BREAK], "lost", "connection closed"),
        (HttpTransport, ["data: ha", END], "lost", "middle of an event"),
        (HttpTransport, [f"data: {'é' * limits.MIB}\n\n"] * 3, "too_large", "5 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_half_a_stream_never_looks_whole(ask, transport, steps, outcome, cause):
    got = await ask(transport, delta("a"), *steps)
    assert (got.outcome, got.result) == (outcome, None)
    assert cause in got.message


@pytest.mark.parametrize("transport", [EnvelopeTransport, HttpTransport])
async def test_a_stream_that_stalls_times_out(ask, transport):
    got = await ask(transport, delta("a"), STALL, timeout_s=0.5)
    assert (got.outcome, got.result) == ("timeout", None)


async def test_a_credential_reaches_neither_the_events_nor_the_result(ask, heard):
    pieces = ["key: s3c", "ret/+", "marker, yes"]
    report = event("progress", {"message": f"using {SECRET}"})
    whole = {"said": ["".join(pieces)]}
    got = await ask(EnvelopeTransport, report, *map(delta, pieces), answer(whole))
    assert ["".join(heard.deltas)] == got.result["said"] == ["key: [redacted], yes"]
    assert heard.reports == [("using [redacted]", None)]
    got = await ask(HttpTransport, *(f"data: {piece}\n\n" for piece in pieces), END)
    assert got.result == "key: [redacted], yes"


@given(st.lists(st.sampled_from([SECRET, "s3cret/", "s", " x", "s3cret%2F%2Bmarker"])), st.data())
def test_redaction_does_not_depend_on_where_the_text_is_cut(words, data):
    text, heard = "".join(words), Heard()
    output, start = PeerOutput(heard, [SECRET]), 0
    while start < len(text):
        piece = text[start : (start := start + data.draw(st.integers(1, 20)))]
        output.delta(piece)
        output.progress(piece)
    output.finish()
    assert "".join(heard.deltas) == output.redact(text)
    assert "marker" not in "".join(heard.deltas + [message for message, _ in heard.reports])


@pytest.mark.parametrize(
    ("head", "stopping", "told"),
    [(b"X-Cancel: DELETE\r\n", True, 1), (b"X-Cancel: DELETE\r\n", False, 0), (b"", True, 0)],
    ids=["stop", "shutdown", "not asked for"],
)
async def test_only_a_peer_that_asks_is_told_of_a_cancel(ask, heard, server, head, stopping, told):
    sending = asyncio.create_task(ask(EnvelopeTransport, delta("a"), STALL, head=head))
    await heard.arrived.wait()
    heard.stopping = stopping
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending
    assert [seen.line for seen in server.seen[1:]] == ["DELETE / HTTP/1.1"] * told


@pytest.mark.parametrize(("max_age_s", "connections"), [(60, 1), (0, 2)])
async def test_a_connection_is_reused_until_it_is_old(
    ask, server, monkeypatch, max_age_s, connections
):
    monkeypatch.setattr(connector, "KEEP_ALIVE_S", 60)
    monkeypatch.setattr(connector, "MAX_AGE_S", max_age_s)
    for _ in range(2):
        await ask(HttpTransport, "data: a\n\n", END)
    assert len(server.connections) == connections


@pytest.mark.parametrize("code", [200, 204])
async def test_an_event_stream_with_no_body_is_a_lost_reply(start_mesh, start_peer, code):
    empty = await start_peer(status(code, Content_Type="text/event-stream"))
    mesh = await start_mesh(peers=[peer("a", empty)])
    answer = (await mesh.delegate()).json()
    [attempt] = answer["attempts"]
    assert attempt["outcome"] == "lost" and "ended before its `answer`" in attempt["error"]
