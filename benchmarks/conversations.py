"""What a turn adds to a call and, given routing sets, how well a second request is noticed."""

import argparse
import json
import os
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from random import Random

import uvloop

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, Connection, percentile, trusted
from benchmarks.matching_sets import read_set

SKILLS = [
    {"id": "flights", "examples": ["find me a flight to Paris", "book a flight"]},
    {"id": "refunds", "examples": ["refund invoice 12", "I want my money back"]},
]
TEXTS = ["find me a flight to Rome", "book a later flight", "refund invoice 13"]
ROUNDS, CALLS, TEXTS_TRIED = 20, 60, 400


@asynccontextmanager
async def mesh_with(skills):
    port = harness.free_port()
    with tempfile.TemporaryDirectory() as folder, harness.echo_peer() as at:
        url = f"http://127.0.0.1:{at}/"
        peers = [trusted(f"peer-{n}", url, skills[n::2]) for n in range(2)]
        command = harness.serve_command(folder, port, callers=[CALLER], peers=peers)
        with harness.process(command, cores=MEASURED) as server:
            await harness.until_listening(at)
            await harness.until_listening(port)
            yield Connection(port), server


async def cost_of_a_turn():
    """Keyed calls by text, alone and as turns of one conversation, in alternating rounds."""
    kinds = {"A call": {}, "A turn": {"conversation_id": "c"}}
    times, cpu_s = {kind: [] for kind in kinds}, dict.fromkeys(kinds, 0)
    async with mesh_with(SKILLS) as (mesh, server):
        keys = count()

        async def send(fields):
            key = next(keys)
            envelope = {"text": TEXTS[key % len(TEXTS)], "idempotency_key": str(key), **fields}
            began = time.perf_counter()
            status, body = await mesh.send("/v1/delegate", envelope)
            assert status == 200, body
            return (time.perf_counter() - began) * 1000

        for fields in [*kinds.values()] * CALLS:  # warm up
            await send(fields)
        for kind in [*kinds] * ROUNDS:
            before = harness.cpu_s(server)
            times[kind] += [await send(kinds[kind]) for _ in range(CALLS)]
            cpu_s[kind] += harness.cpu_s(server) - before
    rows = {k: [percentile(times[k], 0.5), 1000 * cpu_s[k] / len(times[k])] for k in kinds}
    rows["Added"] = [turn - call for call, turn in zip(*rows.values(), strict=True)]
    shown = [[name, *(f"{ms:.2f} ms" for ms in row)] for name, row in rows.items()]
    harness.table(["", "p50", "The mesh's CPU"], shown)


async def second_requests(folder):
    """Each case alone, and pairs of cases for two skills that are joined by "and"."""
    task, rng = read_set(folder), Random(0)
    cases = [case for case in task.cases if case["skill"]]
    singles = [case["text"] for case in rng.sample(cases, min(TEXTS_TRIED, len(cases)))]
    drawn = (rng.sample(cases, 2) for _ in range(TEXTS_TRIED))
    pairs = [
        f"{one['text'].rstrip('.?! ')} and {other['text']}"
        for one, other in drawn
        if one["skill"] != other["skill"]
    ]
    skills = [
        {name: skill[name] for name in ("id", "description", "examples")} for skill in task.skills
    ]
    async with mesh_with(skills) as (mesh, _):

        async def decisions(texts):
            return [json.loads((await mesh.send("/v1/route", {"text": t}))[1]) for t in texts]

        alone, joined = await decisions(singles), await decisions(pairs)
    wrongly = sum("unhandled" in each for each in alone) / len(alone)
    silent = sum(each["decision"] == "peer" and "unhandled" not in each for each in joined)
    return [folder.name, f"{wrongly:.1%}", f"{silent / len(joined):.1%}"]


async def main(folders):
    os.sched_setaffinity(0, OTHERS)
    if not folders:
        await cost_of_a_turn()
        return
    header = ["Set", "One request, reported as two", "Two requests, delivered as one"]
    harness.table(header, [await second_requests(folder) for folder in folders])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help="folders of routing sets")
    uvloop.run(main(parser.parse_args().sets))
