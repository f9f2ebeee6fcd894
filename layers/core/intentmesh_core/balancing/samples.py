"""A peer's record: its last 20 calls that said something of its health.

Each call is one integer, a note, so the store can append it without reading. A window of calls
has no time scale of its own: it means the same at 1,000 calls a second and at one an hour.
"""

import zlib
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

WINDOW = 20
STAMPS_PER_S = 1_000_000
HALF_LIFE_S = 10.0  # of a call's weight in the draw, or five times its length if that is more
LEAST_WEIGHT = 0.2
# Instances see each other's calls up to a second late, so what lasts less than this tells them
# nothing, and is not worth a write.
BRIEF_S = 0.02


class Ending(IntEnum):
    OK = 0
    MISMATCH = 1  # healthy, but the result did not fit the caller's schema
    FAILED = 2
    SILENT = 3


class Note(NamedTuple):
    stamp: int  # when it ended, in microseconds, and later than every note that its writer saw
    ms: int
    skill: int
    ending: Ending

    @property
    def at(self) -> float:
        return self.stamp / STAMPS_PER_S

    def packed(self) -> int:
        """Some 30 digits, within DynamoDB's 38. Packed notes sort by time."""
        return self.stamp << 48 | min(self.ms, 2**30 - 1) << 18 | self.skill << 2 | self.ending


@lru_cache(maxsize=4096)
def unpack(note: int) -> Note:
    return Note(note >> 48, note >> 18 & 2**30 - 1, note >> 2 & 0xFFFF, Ending(note & 3))


def skill_tag(skill: str) -> int:
    return zlib.crc32(skill.encode(errors="replace")) & 0xFFFF


class Speed(NamedTuple):
    """How long a peer takes over one skill."""

    successes: int
    mean_ms: int
    slowest_s: float
    timeouts: int
    # Successes and timeouts, weighted by how recent they are.
    weight: float
    weighted_s: float


class Record:
    """The notes from `since` on, newest first, as they look at `now`."""

    def __init__(self, shards: Sequence[Sequence[int]], since: int, now: float) -> None:
        packed = shards[0] if len(shards) == 1 else sorted(sum(map(tuple, shards), ()))[::-1]
        first = since << 48
        self.notes = [unpack(note) for note in packed[:WINDOW] if note >= first]
        self.last_stamp = max(max(packed, default=0) >> 48, since)
        self.successes = self.streak = total_ms = answered = 0
        self.recent_failures = self.recent_timeouts = 0.0
        self._weights = []
        for stamp, ms, _, ending in self.notes:
            age_s = now - stamp / STAMPS_PER_S
            weight = 0.5 ** (age_s / max(HALF_LIFE_S, ms / 200)) if age_s > 0 else 1.0
            self._weights.append(weight if weight > LEAST_WEIGHT else LEAST_WEIGHT)
            if ending <= Ending.MISMATCH:
                self.successes += 1
                total_ms += ms
                answered = answered or stamp
            else:
                self.streak += not self.successes
                self.recent_failures += self._weights[-1]
                self.recent_timeouts += weight if ending == Ending.SILENT else 0
        self.health = self.successes / len(self.notes) if self.notes else 1.0
        self.mean_ms = total_ms // self.successes if self.successes else 0
        self._spotless = self.successes == WINDOW and not any(note.ending for note in self.notes)
        self.answered_at = answered / STAMPS_PER_S
        self.called_at = self.last_stamp / STAMPS_PER_S
        self._speeds: dict[int, Speed] = {}

    def next_stamp(self, now: float) -> int:
        return max(int(now * STAMPS_PER_S), self.last_stamp + 1)

    def repeats(self, note: Note) -> bool:
        """Whether `note` would leave the record as it is: all successes, and one just like it."""
        if note.ending != Ending.OK or not self._spotless:
            return False
        newest = self.notes[0]
        return note.skill == newest.skill and note.at - newest.at < BRIEF_S

    def speed(self, skill: int) -> Speed:
        if skill not in self._speeds:
            self._speeds[skill] = self._measure(skill)
        return self._speeds[skill]

    def fit(self, skill: int) -> float:
        """The share of the skill's recent results that fitted their callers' schemas."""
        endings = [note.ending for note in self.notes if note.skill == skill]
        fitted, mismatched = endings.count(Ending.OK), endings.count(Ending.MISMATCH)
        return fitted / (fitted + mismatched) if mismatched else 1.0

    def _measure(self, skill: int) -> Speed:
        times, timeouts, weights, weighted_ms = [], 0, 0.0, 0.0
        for (_, ms, tag, ending), weight in zip(self.notes, self._weights, strict=True):
            if tag != skill or ending == Ending.FAILED:
                continue
            if ending == Ending.SILENT:
                timeouts += 1
            else:
                times.append(ms)
            weights += weight
            weighted_ms += weight * ms
        mean_ms = sum(times) // len(times) if times else 0
        slowest_s = max(times, default=0) / 1000
        return Speed(len(times), mean_ms, slowest_s, timeouts, weights, weighted_ms / 1000)
