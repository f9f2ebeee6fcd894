"""The mesh's selection code as a policy for a discrete-event simulator.

    python selection_sim.py --policy benchmarks.selection:policy --rate 40 --seeds 12

Every decision is made by `intentmesh_core`. This file only maps the simulator's table onto the
items that `HealthBook` keeps. Run as a script, it measures the CPU time of a draw.
"""

import asyncio
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from random import Random

from intentmesh.components.health.health import HealthBook
from intentmesh.ports.runtime import Background, Clock, Telemetry
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.balancing import load
from intentmesh_core.balancing.peer_state import Standing
from intentmesh_core.balancing.quality import Evidence
from intentmesh_core.balancing.samples import Record
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.balancing.selection import Entry, Plan
from intentmesh_core.balancing.verdict import judge
from intentmesh_core.balancing.view import PeerView
from intentmesh_core.catalogue.config import Router

ROUTER = Router()
EPOCH = 1_800_000_000  # the simulator's clock starts at 0
OUTCOMES = {"ok": "ok", "refused": "refused", "error": "failed", "timeout": "timeout"}

# The last rows parsed for each peer. It saves time only: the same rows always give the same view.
_parsed = {}


def _view(rows, peer, second):
    calls, document = rows.get(peer), rows.get(f"standing#{peer}")
    held = _parsed.get(peer)
    if not held or held[0] is not calls or held[1] is not document or held[2].seen_at != second:
        standing = document.counters["standing"] if document else Standing()
        notes = [note.at for note in reversed(calls.recent)] if calls else []
        record = Record([notes], standing.circuit.since, second)
        batches = load.batches(calls.counters, second) if calls else []
        held = _parsed[peer] = calls, document, PeerView(standing, record, batches, second)
    return held[2]


class Instance:
    def __init__(self, context):
        self.cards, self.rng, self.store = context
        self.index = {card.name: index for index, card in enumerate(self.cards)}
        self.after_timeout = False

    def pick(self, now, deadline, tried):
        now, left_s = now + EPOCH, deadline - now
        self.rows, lost = self.store.snapshot(), []
        self.after_timeout &= bool(tried)
        entries = [self._entry(card, now) for i, card in enumerate(self.cards) if i not in tried]
        while True:
            options = {"attempt": len(tried), "after_timeout": self.after_timeout, "lost": lost}
            plan = Plan(entries, ROUTER, now, **options)
            self.choice = plan.choose(self.rng, left_s, can_repeat=True)
            if self.choice is None:
                return None
            peer = self.choice.option.contender.peer
            if self._claim(peer, now):
                break
            lost.append(peer)
        pace, timeout_s = self.choice.pace, self.choice.timeout_s
        expires = load.expiry(now, pace.tracked_s(timeout_s), {})
        self.flight = load.Flight(expires, now, pace.expected_s(timeout_s))
        self.store.add(peer, self.flight.counters(1))
        return self.index[peer], timeout_s

    def report(self, now, index, outcome, seconds):
        now, peer, view = now + EPOCH, self.cards[index].name, self.choice.option.view
        judged = judge(self.choice, view, OUTCOMES[outcome], seconds, now, short_deadline=False)
        self.after_timeout |= outcome == "timeout"
        self.store.add(peer, self.flight.counters(-1), (judged.note.packed(), None, None))
        if self.claimed:
            version, standing = self.claimed
            self._swap(peer, version, judged.settle(standing, "holder", ROUTER.breaker, now))

    def _entry(self, card, now):
        view = _view(self.rows, card.name, int(now))
        if tripped := view.standing.tripped(view.record, ROUTER.breaker, now):
            self._swap(card.name, self._version(card.name), tripped)
            view = view._replace(standing=tripped)
        contender = Contender(card.name, "work", card.trust, card.quality, Decimal(0), None)
        return Entry(contender, view, Evidence())

    def _claim(self, peer, now):
        option, version, self.claimed = self.choice.option, self._version(peer), None
        if option.role == "call":
            return True
        hold_s = self.choice.hold_s(ROUTER.breaker)
        standing = option.view.standing.tested(option.role, "holder", now, hold_s)
        self.claimed = version + 1, standing
        return self._swap(peer, version, standing)

    def _version(self, peer):
        document = self.rows.get(f"standing#{peer}")
        return document.version if document else 0

    def _swap(self, peer, version, standing):
        key = f"standing#{peer}"
        return standing is not None and self.store.swap(key, version, {"standing": standing})


policy = Instance


async def cpu_us(peers, folder):
    """CPU time of one draw and of one finish, with their writes to the embedded store."""
    clock, background = Clock(), Background()
    store = open_sqlite(folder / f"{peers}.db", clock)
    book = HealthBook(store.table, clock, Random(0), background, Telemetry())
    pool = [Contender(f"peer-{n}", "work", 0.9, 0.8, Decimal(0), None) for n in range(peers)]
    flags = {"can_repeat": True, "after_timeout": False, "short_deadline": False}
    calls, drawing, start = max(200, 10_000 // peers), 0.0, time.process_time()
    for _ in range(calls):
        began = time.process_time()
        draw = await book.draw(pool, ROUTER, deadline=clock.now() + 30, attempt=0, **flags)
        drawing += time.process_time() - began
        await background.flush()
        await book.finish(draw.pick, "ok", seconds=0.005, caller="planner", retry_after_s=None)
    whole = time.process_time() - start
    await store.close()
    return drawing / calls * 1e6, whole / calls * 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print("peers  draw us  with both writes and finish, us")
        for size in (1, 3, 10, 100, 1000):
            print("{:5} {:8.0f} {:8.0f}".format(size, *asyncio.run(cpu_us(size, Path(name)))))
