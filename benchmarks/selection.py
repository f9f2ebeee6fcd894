"""The mesh's selection code as a policy for a discrete-event simulator.

    python selection_sim.py --policy benchmarks.selection:policy --rate 40 --seeds 12

Every decision is made by `intentmesh_core`. This file only maps the simulator's table onto the
items that `HealthTracker` keeps. Run as a script, it measures the CPU time of a draw.
"""

import asyncio
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from random import Random

from intentmesh.components.health.health import HealthTracker
from intentmesh.ports.runtime import Background, Clock, Telemetry
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.balancing import load
from intentmesh_core.balancing.assessment import assess
from intentmesh_core.balancing.peer_state import PeerState
from intentmesh_core.balancing.quality import VoteTally
from intentmesh_core.balancing.samples import CallWindow
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.balancing.selection import ObservedPeer, PeerSelector
from intentmesh_core.balancing.snapshot import PeerSnapshot
from intentmesh_core.catalogue.config import Router

ROUTER = Router()
CALLER = "planner"
EPOCH = 1_800_000_000  # the simulator's clock starts at 0
OUTCOMES = {"ok": "ok", "refused": "refused", "error": "failed", "timeout": "timeout"}

# The last rows parsed for each peer, cached only to save time.
_parsed = {}


def _snapshot(rows, peer, second):
    calls, document = rows.get(peer), rows.get(f"standing#{peer}")
    cached = _parsed.get(peer)
    if (
        not cached
        or cached[0] is not calls
        or cached[1] is not document
        or cached[2].read_at != second
    ):
        state = document.counters["state"] if document else PeerState()
        samples = [sample.at for sample in reversed(calls.recent)] if calls else []
        window = CallWindow([samples], state.circuit.window_start_us, second)
        batches = load.live_batches(calls.counters, second) if calls else []
        cached = _parsed[peer] = calls, document, PeerSnapshot(state, window, batches, second)
    return cached[2]


class Instance:
    def __init__(self, context):
        self.cards, self.rng, self.store = context
        self.index = {card.name: index for index, card in enumerate(self.cards)}
        self.after_timeout = False
        self.states = {}

    def pick(self, now, deadline, tried):
        now, left_s = now + EPOCH, deadline - now
        self.rows, taken = self.store.snapshot(), []
        self.after_timeout &= bool(tried)
        observed = [self._observe(card, now) for i, card in enumerate(self.cards) if i not in tried]
        while True:
            options = {"attempt": len(tried), "after_timeout": self.after_timeout, "taken": taken}
            selector = PeerSelector(observed, ROUTER, now, **options)
            self.choice = selector.choose(self.rng, left_s, can_repeat=True)
            if self.choice is None:
                return None
            peer = self.choice.peer.id
            if self._claim(peer, now):
                break
            taken.append(peer)
        # The simulator cannot hedge, so an attempt is given up where the mesh would hedge it.
        expected, timeout_s = self.choice.expected, self.choice.hedge_after_s or left_s
        expires_at = load.batch_expiry(now, expected.tracked_s(timeout_s), {})
        self.call = load.InFlightCall(expires_at, now, expected.duration_s(timeout_s))
        self.store.add(peer, self.call.increments(1))
        return self.index[peer], timeout_s

    def report(self, now, index, outcome, seconds):
        now, peer, snapshot = now + EPOCH, self.cards[index].name, self.choice.peer.snapshot
        assessment = assess(
            self.choice,
            snapshot,
            OUTCOMES[outcome],
            seconds,
            now,
            short_deadline=False,
            caller=CALLER,
        )
        self.after_timeout |= outcome == "timeout"
        self.store.add(peer, self.call.increments(-1), (assessment.sample.pack(), None, None))
        if self.claimed:
            version, state = self.claimed
            self._swap(peer, version, assessment.end_probe(state, "token", ROUTER.breaker, now))

    def _observe(self, card, now):
        snapshot = _snapshot(self.rows, card.name, int(now))
        if tripped := snapshot.state.with_breaker_tripped(
            snapshot.window, ROUTER.breaker, now, CALLER
        ):
            self._swap(card.name, self._version(card.name), tripped)
            snapshot = snapshot._replace(state=tripped)
        self.states[card.name] = snapshot.state
        contender = Contender(card.name, "work", card.trust, card.quality, Decimal(0), None)
        return ObservedPeer(contender, snapshot.seen_by(CALLER, now), VoteTally())

    def _claim(self, peer, now):
        chosen, version, self.claimed = self.choice.peer, self._version(peer), None
        if chosen.role == "call":
            return True
        lease_s = self.choice.probe_lease_s(ROUTER.breaker)
        state = self.states[peer].with_probe_started(chosen.role, "token", now, lease_s, CALLER)
        self.claimed = version + 1, state
        return self._swap(peer, version, state)

    def _version(self, peer):
        document = self.rows.get(f"standing#{peer}")
        return document.version if document else 0

    def _swap(self, peer, version, state):
        key = f"standing#{peer}"
        return state is not None and self.store.swap(key, version, {"state": state})


policy = Instance


async def cpu_us(peers, folder):
    """CPU time of one draw and of one finish, with their writes to the embedded store."""
    clock, background = Clock(), Background()
    store = open_sqlite(folder / f"{peers}.db", clock)
    tracker = HealthTracker(store.table, clock, Random(0), background, Telemetry())
    pool = [Contender(f"peer-{n}", "work", 0.9, 0.8, Decimal(0), None) for n in range(peers)]
    flags = {
        "can_repeat": True,
        "after_timeout": False,
        "short_deadline": False,
        "caller": "planner",
    }
    calls, drawing, start = max(200, 10_000 // peers), 0.0, time.process_time()
    for _ in range(calls):
        began = time.process_time()
        draw = await tracker.draw(pool, ROUTER, deadline=clock.now() + 30, attempt=0, **flags)
        drawing += time.process_time() - began
        await background.flush()
        await tracker.finish(draw.pick, "ok", seconds=0.005, caller="planner", retry_after_s=None)
    whole = time.process_time() - start
    await store.close()
    return drawing / calls * 1e6, whole / calls * 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print("peers  draw us  with both writes and finish, us")
        for size in (1, 3, 10, 100, 1000):
            print("{:5} {:8.0f} {:8.0f}".format(size, *asyncio.run(cpu_us(size, Path(name)))))
