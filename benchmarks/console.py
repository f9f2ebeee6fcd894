"""How long each console view waits for its data, from `intentmesh serve` on the embedded store.

The ledger is filled directly: a day of calls spread over every peer, after a month of earlier
days that survive only as usage totals. Then every peer gets real calls, for its health record,
and the inbox is filled.
"""

import argparse
import asyncio
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from random import Random

import uvloop
from pydantic_core import from_json

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, Connection, percentile, trusted
from intentmesh.admin.rollup import roll_up
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import Clock
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.model.answer import Candidate, Decision
from intentmesh_core.model.limits import DAY_S
from tests.history.records import ended, running, store

TARGET_MS = 150
CALLERS = 50
PEERS_A_SKILL = 5
WAITING = 120  # of each kind in the inbox, which is more than it counts
PRICE = Decimal("0.0025")


class SetClock(Clock):
    at = 0.0

    def now(self):
        return self.at


async def fill(state, peers, delegations):
    """Returns the CPU seconds that rolling up took for each call."""
    clock, rng, now = SetClock(), Random(0), time.time()
    mesh = Mesh(open_sqlite(state, clock), secrets=HostSecrets(), clock=clock)
    parts = dict.fromkeys(("health", "latency", "quality", "trust"), 0.9)
    ranked = [Candidate(peer=f"peer-{n}", score=0.9, parts=parts) for n in range(PEERS_A_SKILL)]
    decision = Decision(decision="peer", intent="skill-0", candidates=ranked)
    earlier = [now - day * DAY_S for day in range(30, 1, -1) for _ in range(peers)]
    recent = [now - 0.98 * DAY_S * (1 - n / delegations) for n in range(delegations)]
    rolling_s = 0.0
    for n, at in enumerate(earlier + recent):
        clock.at = at
        call = {"caller": f"caller-{rng.randrange(CALLERS)}", "decision": decision}
        call["intent"] = f"skill-{n % peers // PEERS_A_SKILL}"
        request_id = rng.randbytes(16).hex()
        if n == len(earlier):  # a crash cut this one off
            await store(mesh, running(request_id, at, **call))
        elif n > len(earlier) and n % (delegations // WAITING or 1) == 0:
            await store(mesh, running(request_id, at - 30, **call).after_deadline(at))
        else:
            failed = rng.random() < 0.02
            record = ended(request_id, at, f"peer-{n % peers}", PRICE, failed=failed, **call)
            await store(mesh, record)
        if n % peers == peers - 1:
            clock.at, began = min(now, at + 60), time.process_time()
            await roll_up(mesh)
            rolling_s += time.process_time() - began
    await mesh.store.table.sweep()
    await mesh.close()
    return rolling_s / len(earlier + recent)


def views(newest):
    """What each view asks for, at once, after /v1/overview and beside the inbox's count."""
    return {
        "Route": [("/v1/route", {"text": "handle topic7 for me"})],
        "Inbox": ["/v1/inbox"],
        "Peers": ["/v1/overview/peers", "/v1/backlogs"],
        "Peers, 24 hours": ["/v1/overview/peers?window=24h", "/v1/backlogs"],
        "Peers, searched": ["/v1/overview/peers?q=skill-7", "/v1/backlogs"],
        "One peer": ["/v1/overview/peers/peer-7"],
        "Skills": ["/v1/skills"],
        "Skills, searched": ["/v1/skills?q=handle%20topic7"],
        "One skill": ["/v1/skills/skill-7"],
        "History": ["/v1/history"],
        "History, by peer": ["/v1/history?peer=peer-7"],
        "History, by caller": ["/v1/history?caller=caller-7"],
        "History, by trace": [f"/v1/history?trace={newest['trace_id']}"],
        "History, unknown outcomes": ["/v1/history?status=unknown"],
        "History, running": ["/v1/history?running=1"],
        "History, by skill and time": [f"/v1/history?intent=skill-7&since={newest['at']}"],
        "One delegation": [f"/v1/history/{newest['id']}"],
        "Spend": ["/v1/usage?window=today"],
        "Spend, 24 hours": ["/v1/usage?window=24h"],
        "Spend, 30 days": ["/v1/usage?window=30d"],
        "Corrections": ["/v1/corrections?limit=1000", "/v1/corrections/learned"],
        "Audit": ["/v1/audit"],
    }


async def ask(connection, request):
    status, body = await connection.send(*([request] if isinstance(request, str) else request))
    if status != 200:
        raise SystemExit(f"{request}: {status} {body[:300]}")
    return body


async def fill_inbox(connection):
    """Add held calls and corrections to the unknown outcomes and newcomers that are there."""
    for n in range(WAITING):
        await connection.send("/v1/delegate", {"intent": "held", "payload": {"n": n}})
        sent = {"intent": "skill-0", "text": f"request {n}", "request_id": f"misrouted-{n}"}
        await ask(connection, ("/v1/delegate", sent))
        feedback = {"score": 0, "intent": "skill-1"}
        await ask(connection, (f"/v1/delegations/misrouted-{n}/feedback", feedback))


async def measure(server, connections, requests, rounds):
    async def load():
        await ask(connections[0], "/v1/overview")
        await asyncio.gather(*map(ask, connections, ["/v1/inbox?limit=0", *requests]))

    before = harness.cpu_s(server)
    times = await harness.timed(load, rounds)
    cpu_ms = (harness.cpu_s(server) - before) * 1000 / rounds
    return times[0], percentile(times, 0.5), max(times), cpu_ms


async def main(peers, delegations, rounds):
    port = harness.free_port()
    with tempfile.TemporaryDirectory() as folder, harness.echo_peer() as echo:
        rolling_s = await fill(Path(folder, "mesh.db"), peers, delegations)
        entries = []
        for n in range(peers):
            k = n // PEERS_A_SKILL
            skill = {
                "id": f"skill-{k}",
                "description": f"Handle topic{k}",
                "cost_usd": float(PRICE),
            }
            entries.append(trusted(f"peer-{n}", f"http://127.0.0.1:{echo}/", [skill]))
        entries[-1]["skills"].append({"id": "held", "approval": True})
        for entry in entries[peers // 2 :][: min(WAITING, peers // 4) : 2]:
            entry["trust"] = "unverified"
        callers = [
            {"id": f"caller-{n}", "token_sha256": f"{n:064x}", "budget_usd_per_day": 10}
            for n in range(CALLERS)
        ]
        callers.append(CALLER | {"role": "operator"})
        command = harness.serve_command(folder, port, callers=callers, peers=entries)
        with harness.process(command, cores=MEASURED) as server:
            await harness.until_listening(port)
            connections = [Connection(port) for _ in range(3)]
            for entry in (entry for entry in entries if entry["trust"] != "unverified"):
                envelope = {"intent": entry["skills"][0]["id"], "recipient": entry["id"]}
                await ask(connections[0], ("/v1/delegate", envelope))
            await fill_inbox(connections[0])
            newest = from_json(await ask(connections[0], "/v1/history?limit=1"))["delegations"][0]
            rows = {
                view: await measure(server, connections, requests, rounds)
                for view, requests in views(newest).items()
            }
            count = from_json(await ask(connections[0], "/v1/inbox?limit=0"))["count"]
            usage = from_json(await ask(connections[0], "/v1/usage?window=30d"))
    print(f"{peers:,} peers, {delegations:,} stored delegations, {rounds} loads of each view.")
    print(f"The inbox counts {count}.")
    print(f"Usage counts {usage['calls']:,} calls in 30 days.")
    print(f"Rolling up takes {rolling_s * 1e6:.0f} µs of CPU for each call.\n")
    harness.table(
        [
            "View",
            "First, ms",
            "Median, ms",
            "Slowest, ms",
            "Server CPU, ms",
            f"Within {TARGET_MS} ms",
        ],
        [
            [view, *(f"{ms:.0f}" for ms in row), "yes" if row[2] <= TARGET_MS else "no"]
            for view, row in rows.items()
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, default=1000)
    parser.add_argument("--delegations", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=10)
    uvloop.run(main(**vars(parser.parse_args())))
