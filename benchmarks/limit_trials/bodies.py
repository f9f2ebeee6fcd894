"""Whole requests and replies, through each front door and from each kind of peer."""

import asyncio
import gzip
import hashlib
import json
import secrets
from collections.abc import Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from itertools import repeat
from typing import NamedTuple

from aiohttp import web

from benchmarks import harness
from benchmarks.limit_trials.rig import OPERATOR, capped_serve
from benchmarks.limit_trials.tools import references
from intentmesh_core.model import limits

ROOM = limits.BODY_BYTES - 2000  # for a value, in a body that is just under the limit
HOLE = "<value>"
PROTOCOLS = ("envelope", "http", "a2a", "mcp", "hercules")
THROTTLED = {"id": "t", "token_sha256": hashlib.sha256(b"t").hexdigest(), "rate_per_minute": 0}


class Request(NamedTuple):
    line: str
    body: bytes | Iterable[bytes]  # pieces are sent as chunks
    headers: str = ""
    token: str = harness.TOKEN


def _rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _a2a(envelope):
    parts = [{"text": envelope.pop("text", "echo")}, {"data": envelope.pop("payload", {})}]
    message = {"messageId": envelope["request_id"], "role": "user", "parts": parts}
    return _rpc("message/send", message=message, metadata=envelope)


def _mcp(envelope):
    return _rpc("tools/call", name="delegate", arguments=envelope)


DOORS = {"/v1/delegate": dict, "/a2a": _a2a, "/mcp": _mcp, "/api/mesh/intent": dict}
READERS = [  # of a body
    *(f"POST {path}" for path in DOORS),
    *("POST /v1/route", "POST /v1/health", "POST /v1/corrections/accept", "POST /v1/results/k"),
    *("POST /v1/delegations/r/feedback", "POST /api/mesh/agents/register"),
    *("PUT /v1/peers/new", "PUT /v1/config"),
]


def filled(document, value):
    return json.dumps(document).encode().replace(f'"{HOLE}"'.encode(), value)


def delegation(path="/v1/delegate", value=b"", **fields):
    usual = {"request_id": secrets.token_hex(8), "intent": "echo", "recipient": "envelope"}
    return Request(f"POST {path}", filled(DOORS[path](usual | fields), value))


def by_each_door(value=b"", **fields):
    return [delegation(path, value, **fields) for path in DOORS]


def to_each_reader(body, headers=""):
    return [Request(line, body, headers) for line in READERS]


def from_each_peer(reply):
    return [delegation(recipient=name, payload={"reply": reply}) for name in PROTOCOLS]


def many(item, room=ROOM):
    return b"[%b]" % b",".join([item] * (room // (len(item) + 1)))


def many_keys():
    return b"{%b}" % b",".join(b'"%06x":0' % n for n in range(ROOM // 11))


def nested(depth):
    return b"[" * depth + b"]" * depth


def config_of(peers):
    config = {"callers": [harness.CALLER | {"role": "operator"}], "peers": peers}
    return [Request("PUT /v1/config?dry_run=true", json.dumps(config).encode())]


def _peer(number, skills=0):
    offers = [{"id": f"s{number}-{n}"} for n in range(skills)]
    return {"id": f"p{number}", "url": "http://<itself>/", "skills": offers}


def _parts(count):
    message = {"messageId": secrets.token_hex(8), "role": "user", "parts": HOLE}
    document = _rpc("message/send", message=message, metadata={"recipient": "a2a"})
    document["params"]["metadata"]["intent"] = "echo"
    return [Request("POST /a2a", filled(document, many(b'{"data":{}}', count * 12)))]


def _task_of_tiny_parts():
    task = {"id": "t", "status": {"state": "completed"}, "artifacts": HOLE}
    artifacts = many(b'{"parts":%b}' % many(b'{"data":0}', 10_000))
    return filled({"jsonrpc": "2.0", "id": 1, "result": task}, artifacts), {}


REPLIES = {
    "parts": _task_of_tiny_parts,
    "large": lambda: (b" " * (limits.REPLY_BYTES + 1), {}),
    "gzip": lambda: (gzip.compress(b" " * limits.MIB) * 1024, {"Content-Encoding": "gzip"}),
    "nested": lambda: (nested(10**6), {}),
    "number": lambda: (b"9" * 100_000, {}),
}


class Case(NamedTuple):
    name: str
    says: str  # what each answer must hold
    requests: Callable[[], list[Request]]


PAST = [
    Case("body size", "limit of", lambda: to_each_reader(b" " * (limits.BODY_BYTES + 1))),
    Case("endless chunked body", "limit of", lambda: to_each_reader(repeat(b" " * 65_536))),
    Case(
        "compressed body",
        "no compressed body",
        lambda: to_each_reader(gzip.compress(b" " * limits.MIB), "Content-Encoding: gzip\r\n"),
    ),
    Case("one long header", "65,536", lambda: to_each_reader(b"{}", f"X: {'x' * 2**20}\r\n")),
    Case("many headers", "65,536", lambda: to_each_reader(b"{}", "X: x\r\n" * 20_000)),
    Case("long URL", "65,536", lambda: [Request(f"GET /v1/health?{'x' * 2**20}", b"")]),
    Case("nesting", "100 levels", lambda: to_each_reader(nested(8000))),
    Case("nesting, by one", "100 levels", lambda: by_each_door(nested(101), payload=HOLE)),
    Case("arrays", "limit of", lambda: to_each_reader(many(b"[]"))),
    Case("fields", "1,000 fields", lambda: [Request("POST /v1/delegate", many_keys())]),
    Case("digits", "4,300 digits", lambda: by_each_door(b"9" * 100_000, payload=HOLE)),
    Case("text", "100000 char", lambda: by_each_door(text="x" * (limits.TEXT_CHARS + 1))),
    Case("id", "256 char", lambda: by_each_door(trace_id="x" * (limits.ID_CHARS + 1))),
    Case("candidates", "1000 items", lambda: by_each_door(many(b"0", 10**5), candidates=HOLE)),
    Case("timeout", "604800000", lambda: by_each_door(timeout_ms=10**30)),
    Case("money", "1000000000", lambda: by_each_door(max_cost_usd="1e999999")),
    Case("A2A parts", "20,000 entries", lambda: _parts(ROOM // 12)),
    Case(
        "schema size",
        "256 KiB",
        lambda: by_each_door(response_schema={"json_schema": {"title": "x" * limits.MIB}}),
    ),
    Case(
        "schema time",
        "limit of 1 s",
        lambda: by_each_door(payload={}, response_schema={"json_schema": references(60)}),
    ),
    Case("reply size", "5 MiB", lambda: from_each_peer("large")),
    Case("reply of 1 GiB in gzip", "5 MiB", lambda: from_each_peer("gzip")),
    Case("reply nesting", "100 levels", lambda: from_each_peer("nested")),
    Case("reply digits", "4,300 digits", lambda: from_each_peer("number")),
    Case(
        "reply's A2A parts",
        "20,000 entries",
        lambda: [delegation(recipient="a2a", payload={"reply": "parts"})],
    ),
    Case("peers", "10,000", lambda: config_of([_peer(n) for n in range(limits.PEERS + 1)])),
    Case("skills", "20,000", lambda: config_of([_peer(n, 100) for n in range(201)])),
    Case("rate", "0 calls a minute", lambda: [r._replace(token="t") for r in by_each_door()]),
]


def _payloads(value):
    return by_each_door(b'{"a":%b}' % value, payload=HOLE)


def _manifest(field, value):
    document = {"agentId": "new", "capabilities": [{"name": "a", field: HOLE}]}
    return [Request("POST /api/mesh/agents/register", filled(document, value))]


WITHIN = [
    Case("deadline in 9999", '"ok"', lambda: by_each_door(deadline="9999-12-31T23:59:59-23:59")),
    Case("1e-999999 dollars", '"ok"', lambda: by_each_door(max_cost_usd="1e-999999")),
    Case("longest text", '"ok"', lambda: by_each_door(intent=None, text="echo " * 20_000)),
    Case("5 MiB of text", '"ok"', lambda: _payloads(b'"%b"' % (b"x" * ROOM))),
    Case("0.5 MiB of zeros", '"ok"', lambda: _payloads(many(b"0", ROOM // 10))),
    Case("5 MiB of zeros", '"ok"', lambda: _payloads(many(b"0"))),
    Case("0.5 MiB of pairs", '"ok"', lambda: _payloads(many(b"[0,0]", ROOM // 10))),
    Case("5 MiB of pairs", '"ok"', lambda: _payloads(many(b"[0,0]"))),
    Case("5 MiB of objects", '"ok"', lambda: _payloads(many(b'{"a":0}'))),
    Case("1.9 MiB of deep lists", '"ok"', lambda: _payloads(many(nested(80), 1_990_000))),
    Case("5 MiB of brackets in text", '"ok"', lambda: _payloads(many(b'"[[\\""'))),
    Case("5 MiB of long integers", '"ok"', lambda: _payloads(many(b"9" * 4000))),
    Case("5 MiB of long decimals", '"ok"', lambda: _payloads(many(b"1.000000000000000001"))),
    Case("5 MiB of keys", '"ok"', lambda: _payloads(many_keys())),
    Case("5 MiB of unknown fields", "error", lambda: to_each_reader(many_keys())),
    Case("5 MiB of zeros as the body", "error", lambda: to_each_reader(many(b"0"))),
    Case("20,000 A2A parts, 0.2 MiB", '"ok"', lambda: _parts(limits.A2A_ENTRIES)),
    Case("5 MiB of wrong types", "error", lambda: _manifest("phrase_receivers", many(b"0"))),
]


def _drip():
    while True:
        yield b""


SLOW = [Case("a body that drips", "30 s", lambda: [Request("POST /v1/delegate", _drip())])]


async def _write(writer, request):
    whole = isinstance(request.body, bytes)
    framing = f"Content-Length: {len(request.body)}" if whole else "Transfer-Encoding: chunked"
    head = (
        f"{request.line} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {request.token}\r\n"
        f"{request.headers}Content-Type: application/json\r\n{framing}\r\n\r\n"
    )
    writer.write(head.encode() + (request.body if whole else b""))
    with suppress(ConnectionError):
        for piece in () if whole else request.body:
            writer.write(b"%x\r\n%b\r\n" % (len(piece or b" "), piece or b" "))
            await writer.drain()
            await asyncio.sleep(0 if piece else 1)


async def send(port, request):
    """The status and the body of the answer, which may come before the request has ended."""
    if "dry_run" in request.line:
        request = request._replace(body=request.body.replace(b"<itself>", b"127.0.0.1:%d" % port))
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writing = asyncio.create_task(_write(writer, request))
    try:
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].partition(b"\r")[0])
        return int(head[9:12]), (await reader.readexactly(length)).decode().replace("\\", "")
    finally:
        writing.cancel()
        writer.transport.abort()


async def _answer(replies, request):
    """An echo, unless the payload names one of REPLIES."""
    if request.method == "GET" or request.content_length > 10_000:
        return await harness.echo(request)
    body = await request.content.read()
    for name in REPLIES:
        if f'"reply":"{name}"'.encode() in body.replace(b"\\", b""):
            reply, headers = replies(name)
            return web.Response(body=reply, headers=headers, content_type="application/json")
    return await harness.echo(_Again(request, body))


class _Again:
    """A request whose body has been read."""

    def __init__(self, request, body):
        self.method, self.query, self.content, self._body = request.method, {}, self, body

    async def read(self):
        return self._body


@asynccontextmanager
async def capped_mesh(folder):
    """Gives the process and its port."""
    runner = await harness.listen(partial(_answer, cache(lambda name: REPLIES[name]())))
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    peers = [harness.trusted(name, url, protocol=name) for name in PROTOCOLS]
    try:
        async with capped_serve(folder, peers=peers, callers=[OPERATOR, THROTTLED]) as started:
            yield started
    finally:
        await runner.cleanup()
