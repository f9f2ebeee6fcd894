"""Peers that quote every credential they were ever sent: in pieces, in progress and in errors."""

import asyncio
import itertools
import json
import re

import pytest
from aiohttp import web

from tests.a2a import scripted as a2a
from tests.robustness import polyglot
from tests.support import chat
from tests.support.meshes import peer

# Any ten characters of a marker count as a leak, since a stream can give them away in pieces.
MARKER = "Xq7Zk4Wv9Jr2Hy5Bn8Tc3"
LEAK = re.compile("|".join(MARKER[at : at + 10] for at in range(len(MARKER) - 9)), re.IGNORECASE)
SHOWN = "the-ordinary-words"
STREAM = {"Accept": "application/json, text/event-stream"}


def sse(*events):
    text = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    return web.Response(text=text, content_type="text/event-stream")


class Quoting:
    """A server of every protocol. With `fails`, its work ends in an error."""

    def __init__(self, fails):
        self.fails, self.sent, self.outboxes = fails, {}, []

    def __call__(self, seen):
        request = f"{seen.path} {seen.headers}"
        self.sent |= dict.fromkeys(re.findall(rf"\w*{MARKER}\w*", request, re.IGNORECASE))
        self.words = " ".join([SHOWN, *self.sent, "."])
        self.pieces = re.findall(".{1,5}", self.words)
        return getattr(self, seen.path.partition("?")[0].split("/")[1])(seen)

    def envelope(self, seen):
        ending = {"status": "error", "error": {"why": self.words}}
        return sse(
            *(("progress", {"message": piece}) for piece in self.pieces),
            *(("delta", {"text": piece}) for piece in self.pieces),
            ("answer", ending if self.fails else {"status": "ok", "result": {self.words: 1}}),
        )

    def http(self, seen):
        text = "".join(f"data: {piece}\n\n" for piece in self.pieces)
        return web.Response(text=text + "data" * self.fails, content_type="text/event-stream")

    def openai(self, seen):
        ending = {"error": {"message": self.words}} if self.fails else "[DONE]"
        return chat.events(*(chat.chunk(content=piece) for piece in self.pieces), ending)

    def a2a(self, seen):
        """Its stream breaks off, so the end of the task comes in the reply to another request."""
        if not seen.raw:
            return a2a.card(f"{self.url}a2a", capabilities={"streaming": True})
        if seen.json["method"] == "GetTask":
            state = "FAILED" if self.fails else "COMPLETED"
            return a2a.task(state, {"text": self.words}, says=self.words)
        progress = [a2a.update("WORKING", piece) for piece in self.pieces]
        return a2a.events(a2a.task("WORKING"), *progress, *map(a2a.chunk, self.pieces))(seen)

    def mcp(self, seen):
        if b'"id"' not in seen.raw:
            return web.Response(status=202 if seen.raw else 405)
        return sse(*(("message", message) for message in self.mcp_messages(seen)))

    def old_mcp(self, seen):
        """HTTP+SSE, where a reply can overtake the response to the POST that asked for it."""

        async def stream():
            self.outboxes.append(outbox := asyncio.Queue())
            yield b"event: endpoint\ndata: /messages/%d\n\n" % (len(self.outboxes) - 1)
            while True:
                yield b"data: %b\n\n" % json.dumps(await outbox.get()).encode()

        if seen.raw:
            return web.Response(status=405)
        return web.Response(body=stream(), content_type="text/event-stream")

    async def messages(self, seen):
        for message in self.mcp_messages(seen) if "id" in seen.json else ():
            self.outboxes[int(seen.path.split("/")[2])].put_nowait(message)
        await asyncio.sleep(0.02)
        return web.Response(status=202)

    def mcp_messages(self, seen):
        if seen.json["method"] != "tools/call":
            return [polyglot.reply_to("", "/mcp", seen.raw)]
        token = seen.json["params"]["_meta"]["progressToken"]
        notices = [("progress", {"progressToken": token, "message": one}) for one in self.pieces]
        notices += [("message", {"level": "info", "data": piece}) for piece in self.pieces]
        result = {"content": [{"type": "text", "text": SHOWN}]}
        if self.fails:
            content = [{"type": "text", "text": self.words}]
            result = {"isError": True, "content": content, "structuredContent": {self.words: 1}}
        return [
            *({"method": f"notifications/{kind}", "params": params} for kind, params in notices),
            {"jsonrpc": "2.0", "id": seen.json["id"], "result": result},
        ]


@pytest.fixture
def credentials(start_peer, monkeypatch):
    """A peer's fields for a kind of credential. OAuth gives a new token for each request."""

    async def fields(kind, url):
        numbers = itertools.count()
        issuer = await start_peer(
            lambda _: {"access_token": f"t{next(numbers)}{MARKER}", "expires_in": 0}
        )
        monkeypatch.setenv("SECRET", f"s{MARKER}")
        monkeypatch.setenv("ADDRESS", f"{url}/{MARKER.lower()}?u={MARKER}")
        oauth = {"type": "oauth2", "client_id": "m", "token_env": "SECRET", "token_url": issuer.url}
        return {
            "oauth2": {"auth": oauth},
            "forward": {"auth": {"type": "forward"}},
            "header": {"headers_from": {"X-Team": {"token_env": "SECRET", "prefix": "Key "}}},
            "url_from": {"url_from": {"token_env": "ADDRESS"}},
        }[kind]

    return fields


def requests_to_each_stream(round):
    """Each gives a path, a body and headers."""
    for door in ("native", "a2a 1.0", "mcp"):
        asked = {"request_id": f"{door[:3]}-{round}", "intent": "work", "text": "do the work"}
        path, body = polyglot.DOORS[door](asked | {"auth": {"token": f"u{MARKER}"}})
        if door == "a2a 1.0":
            body["method"] = "SendStreamingMessage"
        if door == "mcp":
            body["params"]["_meta"] = {"progressToken": 1}
        yield path, body, STREAM
    call = {"name": "work", "arguments": {"text": "a"}, "_meta": {"progressToken": 1}}
    forwarded = {"X-Forwarded-Token": f"u{MARKER}"}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    yield "/mcp/tools", body, STREAM | forwarded
    body = {"model": "work", "messages": [chat.user("a")], "stream": True}
    yield "/v1/chat/completions", body, forwarded


def as_a_reader_joins_it(text):
    return [
        "".join(re.findall(f'"{field}":"([^"]*)"', text))
        for field in ("text", "message", "content", "data")
    ]


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        *itertools.product(("envelope", "http", "openai"), ["oauth2"]),
        *itertools.product(("a2a", "mcp", "old_mcp"), ("oauth2", "forward", "header")),
        *itertools.product(("mcp", "old_mcp"), ["url_from"]),
    ],
)
async def test_no_stream_shows_a_credential(
    start_mesh, start_peer, credentials, tmp_path, path, kind
):
    quoting = Quoting(fails=False)
    quoting.url = (await start_peer(quoting)).url
    url, protocol = quoting.url + path, path.removeprefix("old_")
    fields = await credentials(kind, url) | ({"model": "m"} if path == "openai" else {})
    fields["shared_session"] = protocol == "mcp" and kind != "forward"
    mesh = await start_mesh(
        peers=[peer("quoting", url, protocol=protocol, **fields)],
        router={"breaker": {"failures": 20}},
        history={"payloads": True},
    )
    shown = []
    for quoting.fails in (False, True):
        for door, body, headers in requests_to_each_stream(quoting.fails):
            quoting.sent = quoting.sent if protocol == "mcp" else {}  # a session remembers
            shown.append((await mesh.post(door, json=body, headers=headers)).text)
            await mesh.mesh.health.reset_breaker("quoting")
    user = {"X-Forwarded-Token": f"u{MARKER}"}
    shown.append((await mesh.get("/v1/delegations/nat-False/events", headers=user)).text)
    for row in (await mesh.get("/v1/history")).json()["delegations"]:
        shown.append((await mesh.get(f"/v1/history/{row['id']}")).text)

    joined = [piece for text in shown for piece in as_a_reader_joins_it(text)]
    assert any(SHOWN in text and "redacted]" in text for text in joined)
    stored = [file.read_text("latin-1").replace("\0", "") for file in tmp_path.glob("mesh.db*")]
    for text in (*shown, *joined, str(mesh.mesh.telemetry.logs), *stored):
        found = LEAK.search(text)
        assert not found, text[max(found.start() - 200, 0) : found.end() + 50]


async def test_a_result_that_is_posted_later_shows_no_access_token(
    start_mesh, start_peer, credentials
):
    agent = await start_peer({"status": "accepted"})
    mesh = await start_mesh(peers=[peer("agent", agent, **await credentials("oauth2", ""))])
    await mesh.delegate(request_id="r")
    [seen] = agent.calls
    late = {"status": "error", "error": f"{seen.headers['Authorization'].split()[1]} has expired"}
    assert (await mesh.post(seen.json["reply_to"], json=late)).is_success
    assert "[redacted] has expired" in (await mesh.outcome("r"))["error"]["message"]
