"""Large payloads of many small values, which cost more to read than one long string.

Each call through the mesh takes turns with a direct call to the same echo peer, which parses the
request and writes it back. A direct call is in the protocol that the peer is called in.
"""

import asyncio
import uuid
from functools import partial
from random import Random

from pydantic_core import from_json, to_json

from benchmarks import harness
from benchmarks.harness import TOKEN, Connection, percentile, trusted
from benchmarks.interfaces import mesh_on, native, new_key, ok
from intentmesh import AsyncClient

SIZE, ROUNDS = 4_000_000, 7
CITIES = ("Zürich", "São Paulo", "東京", "Leeds", "Kraków")
SHAPES = {
    "Rows": lambda n, rng: (
        {"id": n, "name": f"item {n}", "tags": ["a", "b"]}
        | {"price": rng.randrange(9999) / 100, "ok": True}
    ),
    "Orders with ids and accents": lambda n, rng: {
        "order": str(uuid.UUID(int=rng.getrandbits(128))),
        "customer": {"city": rng.choice(CITIES), "note": f'Said "ring {n} times".\nThanks'},
        "lines": [{"sku": f"A-{rng.randrange(999)}", "count": 2} for _ in range(n % 4)],
    },
    "Embeddings": lambda _, rng: [rng.random() for _ in range(384)],
}
_PAYLOAD, _KEY = "<payload>", "<key>"


def array_of(shape, size):
    rng, items, total = Random(0), [], 0
    while total < size:
        items.append(to_json(SHAPES[shape](len(items), rng)))
        total += len(items[-1]) + 1
    return b"[%b]" % b",".join(items)


def _rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _native(intent, **fields):
    return {"intent": intent, "idempotency_key": _KEY, "payload": _PAYLOAD, **fields}


def _a2a(intent):
    parts = [{"kind": "data", "data": _PAYLOAD}]
    message = {"kind": "message", "messageId": _KEY, "role": "user", "parts": parts}
    return _rpc("message/send", message=message, metadata={"intent": intent})


def _tool(name):
    meta = {"intentmesh/idempotency_key": _KEY}
    return _rpc("tools/call", name=name, arguments=_PAYLOAD, _meta=meta)


# The mesh's path, the request for the mesh, and the request for the peer.
_ENVELOPE = _native("envelope")
WAYS = {
    "Native": ("/v1/delegate", _ENVELOPE, _ENVELOPE),
    "Native, to an `http` peer": ("/v1/delegate", _native("http"), _PAYLOAD),
    "Native, with an input schema": ("/v1/delegate", _native("checked"), _ENVELOPE),
    "A job, until its result": (
        "/v1/delegate",
        _native("envelope", respond_async=True, wait_ms=30_000),
        _ENVELOPE,
    ),
    "A2A caller": ("/a2a", _a2a("envelope"), _ENVELOPE),
    "A2A in and out": ("/a2a", _a2a("a2a"), _a2a("a2a")),
    "MCP caller": ("/mcp", _rpc("tools/call", name="delegate", arguments=_ENVELOPE), _ENVELOPE),
    "MCP in and out": ("/mcp/tools", _tool("mcp"), _tool("mcp")),
}


def _sender(port, path, form, payload):
    """Sends `form` with the payload in it and a new key, at next to no cost of its own."""
    connection = Connection(port)
    before, after = to_json(form).split(to_json(_PAYLOAD))

    def send():
        key = new_key().encode()
        ends = [end.replace(_KEY.encode(), key) for end in (before, after)]
        return ok(connection, path, payload.join(ends), SIZE // 20)

    return send


async def _compared(direct, through):
    times = [], []
    for _ in range(ROUNDS):
        for call, samples in zip((direct, through), times, strict=True):
            samples += await harness.timed(call, 1)
    return [percentile(samples, 0.5) for samples in times]


def _peers(port):
    url = f"http://127.0.0.1:{port}/"
    names = ("envelope", "http", "a2a", "mcp")
    items = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    schema = {"type": "object", "properties": {"rows": {"type": "array", "items": items}}}
    checked = trusted("checked", url, [{"id": "checked", "input_schema": schema}])
    return [checked, *(trusted(name, url, [{"id": name}], protocol=name) for name in names)]


async def rows(folder, peer):
    payload, found = b'{"rows":%b}' % array_of("Rows", SIZE), {}
    async with mesh_on(folder, _peers(peer)) as server:
        for name, (path, form, direct_form) in WAYS.items():
            direct = _sender(peer, "/", direct_form, payload)
            found[name] = await _compared(direct, _sender(server.port, path, form, payload))
        hercules = {"request_id": _KEY, "intent": "envelope", "payload": _PAYLOAD}
        found["Hercules caller"] = await _compared(
            _sender(peer, "/", _ENVELOPE, payload),
            _sender(server.port, "/api/mesh/intent", hercules, to_json(payload.decode())),
        )
        urls, value = (
            (f"http://127.0.0.1:{port}" for port in (peer, server.port)),
            from_json(payload),
        )
        async with AsyncClient(next(urls), TOKEN) as direct, AsyncClient(next(urls), TOKEN) as sdk:
            calls = (partial(client.delegate, "envelope", value) for client in (direct, sdk))
            found["SDK"] = await _compared(*calls)
    shown = [[name, f"{a:.0f}", f"{b:.0f}", f"{b / a:.2f}"] for name, (a, b) in found.items()]
    harness.table(["4 MB of rows, p50", "Direct, ms", "Through the mesh, ms", "Ratio"], shown)


async def shapes(folder, peer):
    shown = []
    async with mesh_on(folder, _peers(peer)) as server:
        for shape in SHAPES:
            shown.append([shape])
            for payload in (array_of(shape, size) for size in (SIZE // 10, SIZE)):
                direct, through = await _compared(
                    _sender(peer, "/", _ENVELOPE, payload),
                    _sender(server.port, "/v1/delegate", _ENVELOPE, payload),
                )
                shown[-1].append(f"{direct:.0f}; {through:.0f}")
    harness.table(["p50, ms: direct; native", "400 KB", "4 MB"], shown)


async def beside(folder, peer):
    """Small calls to a peer of their own, while 4 MB calls follow each other without a pause."""
    payload, shown = b'{"rows":%b}' % array_of("Rows", SIZE), []
    with harness.echo_peer() as own:
        await harness.until_listening(own)
        peers = [*_peers(peer), trusted("echo", f"http://127.0.0.1:{own}/")]
        async with mesh_on(folder, peers) as server:
            small = partial(native, Connection(server.port), intent="echo")
            await harness.timed(small, 50)
            for name in ("Nothing", "Native", "A2A in and out", "MCP in and out"):
                if name in WAYS:
                    send = _sender(server.port, *WAYS[name][:2], payload)
                    large = asyncio.ensure_future(harness.timed(send, 15))
                else:
                    large = asyncio.ensure_future(asyncio.sleep(2))
                times = []
                while not large.done():
                    times += await harness.timed(small, 1)
                    await asyncio.sleep(0.005)
                await large
                shown.append([name, *(f"{percentile(times, p):.1f}" for p in (0.5, 0.99, 1))])
    harness.table(["A small call beside 4 MB of rows, ms", "p50", "p99", "Worst"], shown)
