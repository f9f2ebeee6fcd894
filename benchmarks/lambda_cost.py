"""What the functions cost: CPU and memory for a cold start, and store round trips for a call.

    make emulated-build && python -m benchmarks.lambda_cost [--config mesh.yaml] [--semantic]

Each cold start is a new Python 3.13 process that sees only the built function and its layer. CPU
is counted from the start of the process to its first answer. The store is moto, in this process,
so its own time is not counted. The skills of --config join the sample catalogue.
--semantic adds the optional layer, which `sam build` in layers/semantic must have built.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.lambda_instance import SEMANTIC, Instance
from intentmesh.admin.config.configfile import load_config
from intentmesh.storage.dynamodb_items import PROJECTED
from tests.aws.emulator import BUILD
from tests.aws.functions import api_event, apply, health_event, sqs_event
from tests.aws.functions import stack_settings as add_stack
from tests.aws.samples import TRANSLATE, sample, sample_config
from tests.support.aws import Moto, Resources, pointed_at
from tests.support.meshes import peer
from tests.support.peers import ScriptedPeer, echo

STARTS = 5
WARM_CALLS = 50
# Long enough that calls which overlap can be told from calls in a row, and short enough that the
# work does not count as slow, which stores its record once more.
ROUND_TRIP_S = 0.04
WRITES = {"PutItem", "UpdateItem", "DeleteItem"}
INDEXED = ("pk", "sk", "by_time_pk", "by_time_sk", *PROJECTED)


def delegation(keys=count(), **fields):  # noqa: B008
    body = {"idempotency_key": f"key-{next(keys)}", "payload": {"text": "hello"}, **fields}
    return api_event("POST", "/v1/delegate", "planner", body)


async def cold_starts(settings, aws, log):
    async with Instance("ingest", settings, log) as ingest:
        for _ in range(STARTS):
            await ingest.invoke(delegation(intent="translate", respond_async=True))
    jobs = aws.take_messages()
    firsts = {
        "route, by text": lambda: sample("route"),
        "ingest, by intent": lambda: delegation(intent="translate"),
        "ingest, by text": lambda: delegation(text="put this into French"),
        "health, an event": lambda: health_event("translator", state="up"),
        "worker, a job": lambda: sqs_event(jobs.pop()),
        "admin, list peers": lambda: sample("peers"),
    }
    print(f"\nCold start, median of {STARTS}    CPU ms   peak MB")
    for name, event in firsts.items():
        runs = []
        for _ in range(STARTS):
            async with Instance(name.partition(",")[0], settings, log) as instance:
                runs.append(await instance.invoke(event()))
        cpu_ms, peak_mb, *_ = map(statistics.median, zip(*runs, strict=True))
        print(f"{name:26}{cpu_ms:7.0f}{peak_mb:10.0f}")


async def round_trips(moto, agent, ingest, *, stale, peer_s):
    """Writes, reads, and the most round trips that follow one another while no peer works."""
    spans, working = [], []

    def slow_store(request, forward):
        began = time.monotonic()
        response = forward()
        time.sleep(ROUND_TRIP_S)
        spans.append((time.monotonic(), began, request.operation))
        return response

    async def slow_peer(seen):
        working.append(time.monotonic())
        await asyncio.sleep(peer_s)
        working.append(time.monotonic())
        return echo(seen)

    await asyncio.sleep(1.1)  # the catalogue and health are cached for a second
    if not stale:
        await ingest.invoke(delegation(intent="translate"))
    moto.intercept, agent.behaviour = slow_store, slow_peer
    await ingest.invoke(delegation(intent="translate"))
    moto.intercept, agent.behaviour = None, echo
    in_a_row, free_at = 0, 0
    for ended, began, _ in sorted(spans):
        if began >= free_at and not working[0] < ended < working[1]:
            in_a_row, free_at = in_a_row + 1, ended
    writes = sum(operation in WRITES for *_, operation in spans)
    return writes, len(spans) - writes, in_a_row


async def warm_calls(moto, agent, settings, config, log):
    print("\nA warm keyed call           writes  reads  in a row  (if the peer takes no time)")
    for kind, cost_usd in [("free", 0), ("priced", 0.002)]:
        config["peers"][0]["skills"] = [TRANSLATE | {"cost_usd": cost_usd}]
        await apply(settings, config)
        async with Instance("ingest", settings, log) as ingest:
            await ingest.invoke(delegation(intent="translate"))
            for stale in (False, True):
                measure = partial(round_trips, moto, agent, ingest, stale=stale)
                writes, reads, in_a_row = await measure(peer_s=2 * ROUND_TRIP_S)
                *_, with_instant_peer = await measure(peer_s=0)
                name = f"{kind} skill, caches {'stale' if stale else 'fresh'}"
                print(f"{name:28}{writes:6}{reads:7}{in_a_row:10}  ({with_instant_peer})")

    async with Instance("ingest", settings, log) as ingest:
        await ingest.invoke(delegation(intent="translate"))
        logged = Path(log.name).stat().st_size
        calls = [await ingest.invoke(delegation(intent="translate")) for _ in range(WARM_CALLS)]
    cpu_ms = statistics.mean(call.cpu_ms for call in calls)
    logged = (Path(log.name).stat().st_size - logged) // WARM_CALLS
    print(f"\nPriced call: {cpu_ms:.1f} ms of CPU, {logged} bytes logged")
    puts = [request.json["Item"] for request in moto.requests if request.operation == "PutItem"]
    claimed, done = map(stored_bytes, puts[-2:])
    indexed = {name: puts[-1][name] for name in INDEXED if name in puts[-1]}
    print(f"Record: {claimed} bytes claimed, {done} done, {stored_bytes(indexed)} in an index")
    print(f"Scans: {sum(request.operation == 'Scan' for request in moto.requests)}")


def stored_bytes(item):
    """An item's size as DynamoDB bills it, to within a few bytes."""
    size = 0
    for name, typed in item.items():
        [(kind, value)] = typed.items()
        share = {"B": 3 / 4, "N": 1 / 2}.get(kind, 1)
        size += len(name) + 1 + (stored_bytes(value) if kind == "M" else int(len(value) * share))
    return size


async def main(extra, semantic):
    files = [path for path in (BUILD / "MeshLayer").rglob("*") if path.is_file()]
    if not files:
        sys.exit("Run `make build` first.")
    print(f"Layer: {sum(path.stat().st_size for path in files) / 1e6:.1f} MB unzipped")
    moto, agent = Moto(), await ScriptedPeer().start()
    config = sample_config(agent, agent) | {
        "peers": [peer("translator", agent, skills=[TRANSLATE])]
    }
    if extra:
        skills = [skill for other in load_config(extra).peers for skill in other.skills]
        others = {skill.id: skill for skill in skills if skill.id != "translate"}
        config["peers"].append(peer("others", agent, skills=list(others.values())))
    config["matching"] = {"semantic": semantic}
    models = str(SEMANTIC / "models")
    with pointed_at(moto.url, INTENTMESH_MODEL_DIR=models), tempfile.NamedTemporaryFile() as log:
        aws = Resources.create()
        settings = add_stack(aws)._replace(shards="1")
        await apply(settings, config)
        await cold_starts(settings, aws, log)
        await warm_calls(moto, agent, settings, config, log)
    await agent.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--semantic", action="store_true")
    options = parser.parse_args()
    asyncio.run(main(options.config, options.semantic))
