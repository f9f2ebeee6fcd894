"""A list of the calls whose `unknown` was replaced, by a late result, a cancel or a settlement.

Usage may have added such a call up before it changed, or after. To make that the same, the roll-up
always counts its first outcome, and a reader of usage swaps in the outcome that is listed here.
"""

from collections.abc import Mapping

from intentmesh.ports.storage import Item, Key, Table
from intentmesh_core.model.limits import DAY_S

COUNTED = ("caller", "status", "cost", "tries")  # the labels that usage reads
FIRST = "first_"  # starts the name of each of them as it was for the first outcome
KEPT_S = 32 * DAY_S  # as long as any usage

_PARTITION = "corrected-outcomes"


def as_first(labels: Mapping[str, str]) -> dict[str, str]:
    return {FIRST + name: labels[name] for name in COUNTED if name in labels}


def first_outcome(labels: Mapping[str, str]) -> Mapping[str, str]:
    """The labels of the call's first outcome. For most calls that is their only one."""
    if FIRST + "status" not in labels:
        return labels
    return {name: labels[FIRST + name] for name in COUNTED if FIRST + name in labels}


async def add(table: Table, record: Item, now: float) -> None:
    labels = {k: v for k, v in record.labels.items() if k.removeprefix(FIRST) in COUNTED}
    key = Key(_PARTITION, record.indexes["by_time"].sk)
    await table.put(Item(key, b"", "listed", now + KEPT_S, labels), if_version=None, sync=False)


async def read(table: Table, after: str) -> list[Item]:
    """The entries past a position in the ledger's index by time, which is their sort key."""
    return await table.query(_PARTITION, after=after)
