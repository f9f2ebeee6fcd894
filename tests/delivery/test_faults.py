"""The promises hold under crashes, lost store replies, duplicates and clock skew."""

import os
from collections import Counter

import pytest

from intentmesh.components.ledger.ledger import Ledger
from intentmesh.delegation.running.attempts import Attempts
from tests.delivery.simulation import simulate

SEEDS = int(os.environ.get("FAULT_SEEDS", "40"))
STEPS = 500


def simulate_many(folder, wanted=frozenset()):
    """Run `SEEDS` worlds, and more while a wanted case is missing."""
    seen = Counter()
    for seed in range(4 * SEEDS):
        if seed >= SEEDS and wanted <= set(seen):
            break
        seen += simulate(folder / f"{seed}.db", seed, STEPS).seen
    return seen


def test_a_seed_fixes_the_whole_run(tmp_path):
    for seed in range(3):
        first, second = (simulate(tmp_path / f"{seed}{run}.db", seed, STEPS) for run in "ab")
        assert first.peer_runs and first.peer_runs == second.peer_runs
        assert first.rng.getstate() == second.rng.getstate()


def test_work_runs_at_most_once_with_one_outcome_and_within_budget(tmp_path):
    reached = {"ok", "accepted", "in_progress", "error", "unknown", "timeout", "rejected"}
    reached |= {"cancelled", "hedged", "healed", "posted", "resumed", "reconnected"}
    reached |= {"crash", "unsaved"}
    seen = simulate_many(tmp_path, reached)
    assert reached <= set(seen), seen


async def overwrite(ledger, entry):
    async def whatever_is_there(_):
        return entry

    return await ledger._write(entry, whatever_is_there, sync=False)


def test_the_simulation_catches_a_missing_claim(tmp_path, monkeypatch):
    async def unconditional(self, entry, sync):
        held = await self.load(entry.record.id)
        if held and held.record.state == "done":
            return "replay", held
        await overwrite(self, entry)
        return None, entry

    monkeypatch.setattr(Ledger, "claim", unconditional)
    with pytest.raises(AssertionError, match=r"two outcomes|ran twice"):
        simulate_many(tmp_path)


def test_the_simulation_catches_missing_fencing(tmp_path, monkeypatch):
    async def unfenced(self, entry, *, sync=False):
        return await overwrite(self, entry)

    monkeypatch.setattr(Ledger, "save", unfenced)
    with pytest.raises(AssertionError, match=r"was lost|two outcomes|ran twice"):
        simulate_many(tmp_path)


def test_the_simulation_catches_failover_after_output(tmp_path, monkeypatch):
    async def any_attempt_streams(self):
        for attempt in self._running:
            attempt.start_streaming()

    monkeypatch.setattr(Attempts, "_let_output_out", any_attempt_streams)
    with pytest.raises(AssertionError, match=r"after output|gap or a repeat|different runs"):
        simulate_many(tmp_path)
