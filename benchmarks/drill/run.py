"""Runs the drill, and holds what the callers were told against what the peers did."""

import asyncio
import time
from collections import Counter
from random import Random

import aiohttp

from benchmarks import harness
from benchmarks.drill.callers import Callers, StreamingCallers, code_of, ending_of, is_repeatable
from benchmarks.drill.operator import SOLE, SOLE_SKILL, BacklogCallers, Operator, is_sole
from benchmarks.drill.peers import FAULTS, Peers, SlowPeers

MODES = {"faults": Callers, "streams": StreamingCallers, "operating": BacklogCallers}
UNSENT = ("timeout", "no_route", "cancelled_unsent")
LOST = ("no_outcome", "no_delegation", "internal")


def has_passed(report):
    is_broken = report["duplicates"] or report["lost"] or report["wrong"]
    return not is_broken and report["repeatable_ok"] >= report["repeatable_ok_needed"]


async def drill(meshes, *, mode="faults", calls, callers, every_s, timeout_ms, seed=1):
    rng, spell_s = Random(seed), every_s * 0.7
    if mode == "streams":
        peers = SlowPeers(rng, spell_s, timeout_ms / 1000)
        peers.pick_mesh = lambda: rng.choice(meshes.urls)
    else:
        peers = Peers(rng, spell_s, ("healthy", SOLE) if mode == "operating" else ("healthy",))
    config = {
        # Breakers close again quickly, so that the faulty peers keep getting calls.
        "router": {"default_timeout_ms": timeout_ms, "breaker": {"open_s": 2}},
        "callers": [harness.CALLER | {"role": "operator"}],
        "peers": [
            peers.entry(name, [SOLE_SKILL], max_concurrency=2)
            if name == SOLE
            else peers.entry(name)
            for name in peers.ports
        ],
    }
    meshes.configure(config)
    tasks, connector = [asyncio.create_task(peers.misbehave())], aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=harness.AUTHORIZATION, connector=connector) as session:
        crowd = MODES[mode](session, meshes.urls, peers, rng, timeout_ms)
        operator = Operator(meshes, config, crowd, every_s)
        try:
            await meshes.start_all()
            if mode == "operating":
                chaos = [operator.restart_in_turn(), operator.change_things()]
            else:
                chaos = [meshes.kill_in_turn(every_s)]
            tasks += map(asyncio.create_task, chaos)
            numbers, began = iter(range(calls)), time.monotonic()
            tasks.append(work := asyncio.gather(*(crowd.work(numbers) for _ in range(callers))))
            for task in (await asyncio.wait(tasks, return_when="FIRST_COMPLETED"))[0]:
                task.result()  # only the work ends without an error
            assert work.done()
            await _end(tasks[1:])
            report = {"calls": calls, "seconds": round(time.monotonic() - began)}
            if mode == "streams":
                await meshes.start_all()
                await _check_late_results(crowd, peers)
            report |= _judge(crowd, peers, mode)
            if mode == "operating":
                _check_nothing_was_cut(crowd)
                await operator.restore()
        finally:
            await _end(tasks)
            meshes.close()
    counts = {"kills": meshes.kills, **crowd.counts, **operator.counts}
    return report | counts | {"wrong": crowd.wrong, "logged": meshes.logged()}


async def _end(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _judge(crowd, peers, mode):
    once = {n: ending for n, ending in crowd.endings.items() if not is_repeatable(n)}
    again = {n: ending for n, ending in crowd.endings.items() if is_repeatable(n)}
    wanted = {n: ending for n, ending in again.items() if not ending.startswith("cancelled")}
    return {
        "duplicates": sum(peers.runs[n] > (ending not in UNSENT) for n, ending in once.items()),
        "lost": sum(ending in LOST for ending in crowd.endings.values()),
        "repeatable_ok": sum(ending == "ok" for ending in wanted.values()) / len(wanted),
        # A stream that breaks after its first output cannot fail over, so three tries may all fail.
        "repeatable_ok_needed": 0.95 if mode == "streams" else 0.999,
        "repeatable_ok_at_first_outcome": 1 - len(crowd.resent & wanted.keys()) / len(wanted),
        "repeatable": Counter(again.values()),
        "not_repeatable": Counter(once.values()),
        "faults_met": {fault: count for fault, count in peers.faults.items() if fault},
        "hedged": len(peers.hedged),
    }


async def _check_late_results(crowd, peers):
    """Look every key up again. Only `unknown` may have changed, and a late result must heal it."""
    await asyncio.gather(*peers.posting)
    await asyncio.sleep(crowd.timeout_ms / 1000)
    numbers = iter(crowd.endings)

    async def check():
        for number in numbers:
            was, answer = crowd.endings[number], await crowd.look_up(number)
            ending = ending_of(answer)
            if was == "unknown" and ending == "ok" and peers.is_result_of(number, answer["result"]):
                crowd.counts["unknown_healed"] += 1
            elif ending != was:
                crowd.wrong.append(f"{number} ended as {was}, and is now {answer}")
            if number in peers.posted and ending != "ok":
                crowd.wrong.append(f"{number} had its result posted, and is now {answer}")
            # Its process was still listening when the peer answered, but was then killed.
            crowd.counts["late_and_still_unknown"] += number in peers.late and ending == "unknown"

    await asyncio.gather(*(check() for _ in range(8)))


def _check_nothing_was_cut(crowd):
    """With no kills, only a faulty peer can make an outcome unknown, and every held job runs."""
    for number, answer in crowd.unknown.items():
        # Only the last attempt can have started. Any other code means that the mesh lost the work.
        if code_of(answer) != "no_answer" or answer["attempts"][-1]["peer"] not in FAULTS:
            crowd.wrong.append(f"{number} is unknown, and not through a faulty peer: {answer}")
    for number, ending in crowd.endings.items():
        if is_sole(number) and ending != "ok":
            crowd.wrong.append(f"The job {number} for the sole peer ended as {ending}.")
