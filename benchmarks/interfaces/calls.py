"""A keyed call through every interface, with a payload that is one string."""

from random import Random

from benchmarks import harness
from benchmarks.harness import TOKEN, Connection, percentile, trusted
from benchmarks.interfaces import mesh_on, native, new_key, ok, run
from intentmesh import AsyncClient, Client

PROTOCOLS = ("envelope", "http", "a2a", "mcp", "hercules")
SIZES = {"1 KB": (1_000, 200), "400 KB": (400_000, 8), "4 MB": (4_000_000, 3)}
ROUNDS = 5


def ways_in(connection, sdk, blocking, payload):
    """One call by each interface, to an envelope peer; and one natively to each kind of peer."""
    size = len(payload["data"])

    def rpc(path, method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return ok(connection, path, body, size)

    def a2a():
        message = {"kind": "message", "messageId": new_key(), "role": "user"}
        message |= {"parts": [{"kind": "data", "data": payload}]}
        return rpc("/a2a", "message/send", {"message": message, "metadata": {"intent": "envelope"}})

    def mcp():
        arguments = {"intent": "envelope", "payload": payload, "idempotency_key": new_key()}
        return rpc("/mcp", "tools/call", {"name": "delegate", "arguments": arguments})

    def hercules():
        body = {"request_id": new_key(), "intent": "envelope", "payload": payload["data"]}
        return ok(connection, "/api/mesh/intent", body, size)

    async def sync_sdk():
        blocking.delegate("envelope", payload)

    def to(protocol):
        return lambda: native(connection, size, intent=protocol, payload=payload)

    return {
        "Native": to("envelope"),
        "A2A caller": a2a,
        "MCP caller": mcp,
        "Hercules caller": hercules,
        "SDK, async": lambda: sdk.delegate("envelope", payload),
        "SDK, sync": sync_sdk,
        **{f"Native, to a `{protocol}` peer": to(protocol) for protocol in PROTOCOLS[1:]},
    }


async def protocols(folder, peer):
    url = f"http://127.0.0.1:{peer}/"
    peers = [trusted(name, url, [{"id": name}], protocol=name) for name in PROTOCOLS]
    rows = {}
    async with mesh_on(folder, peers) as server:
        address, connection = f"http://127.0.0.1:{server.port}", Connection(server.port)
        direct, blocking = Connection(peer), Client(address, TOKEN)
        async with AsyncClient(address, TOKEN) as sdk:
            for size, count in SIZES.values():
                payload = {"data": Random(size).randbytes(size // 2).hex()}
                ways = {"Direct": lambda p=payload: ok(direct, "/", {"payload": p})}
                ways |= ways_in(connection, sdk, blocking, payload)
                times = {name: [] for name in ways}
                for _ in range(ROUNDS):
                    for name, call in ways.items():
                        times[name] += await harness.timed(call, count)
                (folder / "payload.json").write_text(f'"{payload["data"]}"')
                command = [harness.INTENTMESH, "delegate", "-i", "envelope", "--json"]
                command += ["-p", f"@{folder}/payload.json", "--url", address, "--token", TOKEN]
                times["Command line"] = await harness.timed(lambda c=command: run(c), 7)
                for name, samples in times.items():
                    rows.setdefault(name, []).append(f"{percentile(samples, 0.5):.2f}")
        blocking.close()
    harness.table(["p50, ms", *SIZES], [[name, *row] for name, row in rows.items()])
    times = await harness.timed(lambda: run([harness.INTENTMESH, "--help"]), 15)
    print(f"`intentmesh --help`: {percentile(times, 0.5):.0f} ms\n")
