"""Tool search beside FastMCP's, and its speed. Exits 1 if a required figure is missed.

    python -m benchmarks.matching_tools DATA [--fastmcp PYTHON]

Examples are ignored, and each set is scored with weights fitted on the others. `make
bench-matching` gives FastMCP an environment of its own.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from statistics import mean, median

from benchmarks import matching_sets as sets
from benchmarks.harness import ROOT, percentile, table
from benchmarks.matching_fit import held_out_weights

SETS = ("azure-mcp", "livemcpbench", "metatool")
MODES = {"No model": None, "Model": {}}
FLOORS = {"No model": (66, 83), "Model": (72, 88)}  # mean top-1 and top-5, in percent
TIMED_TOOLS, SEARCH_MS = 10_000, 5


def top(task, found):
    """Top-1 and top-5, in percent."""
    pairs = [(set(sets.accepted(case)), ids) for case, ids in zip(task.cases, found, strict=True)]
    return [100 * mean(bool(right & set(ids[:count])) for right, ids in pairs) for count in (1, 5)]


def fastmcp(python, task):
    job = json.dumps({"skills": task.skills, "texts": [case["text"] for case in task.cases]})
    command = [python, "-P", ROOT / "benchmarks/matching_fastmcp.py"]
    quiet = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    ran = subprocess.run(command, input=job.encode(), stdout=subprocess.PIPE, env=quiet, check=True)
    reply = json.loads(ran.stdout)
    return f"FastMCP {reply['version']}", top(task, reply["found"])


async def ours(task, encoder, weights):
    _, search = await sets.prepared(sets.new_matcher(), task.skills, encoder, weights)
    return top(task, [[one.intent for one in await search(case["text"])] for case in task.cases])


async def search_ms(tasks, encoder):
    """CPU time of each search among copies of the real tools, each for a made-up product."""
    rng, tools = Random(0), [tool for task in tasks.values() for tool in task.skills]
    copies = []
    for number in range(TIMED_TOOLS):
        tool, product = tools[number % len(tools)], sets.made_up_name(rng)
        copies.append(tool | {"id": f"{product}_{tool['id']}", "server": f"s{number // 100}"})
    _, search = await sets.prepared(sets.new_matcher(), copies, encoder)
    times = []
    for case in [case for task in tasks.values() for case in sets.some(rng, task.cases, 140)]:
        began = time.process_time()
        await search(case["text"])
        times.append(1000 * (time.process_time() - began))
    return times


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--fastmcp", help="a Python that has FastMCP")
    given = parser.parse_args()
    everything = sets.read_sets(given.data)
    weights, tasks, figures = held_out_weights(everything, SETS), {}, {}
    for name in SETS:
        skills, cases = sets.without_examples(everything[name])
        tasks[name] = task = sets.Task(skills, [case for case in cases if case["skill"]])
        if given.fastmcp:
            rival, theirs = fastmcp(given.fastmcp, task)
            figures.setdefault(rival, []).append(theirs)
        for mode, encoder in MODES.items():
            figures.setdefault(mode, []).append(await ours(task, encoder, weights[name]))
    means = {who: list(map(mean, zip(*own, strict=True))) for who, own in figures.items()}
    table(
        ["Top-1 / top-5, %", *SETS, "Mean"],
        [
            [who, *(f"{one:.1f} / {five:.1f}" for one, five in [*own, means[who]])]
            for who, own in figures.items()
        ],
    )
    checks = sets.Checks()
    for mode, encoder in MODES.items():
        for what, figure, floor in zip(("top-1", "top-5"), means[mode], FLOORS[mode], strict=True):
            checks.at_least(f"{mode}: mean {what}", figure, floor)
        times = await search_ms(tasks, encoder)
        checks.at_most(f"{mode}: a search of {TIMED_TOOLS:,}, p50 ms", median(times), SEARCH_MS)
        checks.show(f"{mode}: a search of {TIMED_TOOLS:,}, p99 ms", percentile(times, 0.99))
    sys.exit(checks.report())


if __name__ == "__main__":
    asyncio.run(main())
