"""The parts of the ports' contract that do not depend on the store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from intentmesh.ports.storage import (
    FORMAT,
    ITEM_BYTES,
    NOTES_KEPT,
    Item,
    Key,
    StoreUnavailable,
    Written,
)

EXPIRING_BLOBS = "results/"
LONGEST_DELAY_S = 900


class Addition(NamedTuple):
    """The arguments of one `Table.add`."""

    key: Key
    counters: Mapping[str, int]
    expires_at: float | None
    ceilings: Mapping[str, int]
    consume: str | None
    drop: Sequence[str]
    note: int | None

    @property
    def removed(self) -> Sequence[str]:
        return self.drop if self.consume is None else (*self.drop, self.consume)

    def applied_to(self, stored: Item | None) -> Item | None:
        """The item as it would be afterwards, or None if the add is refused."""
        totals = dict(stored.counters) if stored else {}
        if self.consume is not None and self.consume not in totals:
            return None
        for name, amount in self.counters.items():
            totals[name] = totals.get(name, 0) + amount
        for name, ceiling in self.ceilings.items():
            if totals.get(name, 0) > ceiling:
                return None
        for name in self.removed:
            totals.pop(name, None)
        notes = stored.notes if stored else ()
        if self.note is not None:
            notes = (self.note, *notes[: NOTES_KEPT - 1])
        return Item(self.key, expires_at=self.expires_at, counters=totals, notes=notes)


def refused_put(item: Item, stored: Item | None) -> Written:
    """The result of a put whose condition failed. Finding its own version counts as applied."""
    return Written(stored is not None and stored.version == item.version != "", stored)


def check_size(item: Item) -> None:
    if len(item.data) > ITEM_BYTES:
        raise ValueError(f"An item takes {ITEM_BYTES} bytes, not {len(item.data)}. Use a blob.")


def check_blob(name: str, expires_at: float | None) -> None:
    if expires_at is not None and not name.startswith(EXPIRING_BLOBS):
        raise ValueError(f"Only blobs under {EXPIRING_BLOBS} expire, not {name!r}.")


def check_format(found: int) -> None:
    if found > FORMAT:
        raise StoreUnavailable(
            f"The store holds an item of format {found}, and this version of intentmesh reads "
            f"format {FORMAT}. Upgrade intentmesh."
        )


def queue_delay_s(delay_s: float) -> float:
    return min(max(delay_s, 0), LONGEST_DELAY_S)
