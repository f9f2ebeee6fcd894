"""What trusted peers last reported for their skills, to charge a call whose report never came."""

from contextlib import suppress

from intentmesh.ports import store_deadline
from intentmesh.ports.runtime import Background, Clock
from intentmesh.ports.storage import Item, Key, StoreUnavailable, Table, new_token
from intentmesh.ports.update import update
from intentmesh_core.model.limits import DAY_S

KEPT_S = 30 * DAY_S
STORE_AT_RATIO = 1.5  # a smaller change is not stored, so that most calls write nothing

_Skill = tuple[str, str]  # a peer's id and its skill's


def _key(skill: _Skill) -> Key:
    return Key("reported-cost#{}\n{}".format(*skill))


class ReportedCosts:
    """Amounts are in nano-dollars. The store has a rough copy, for an instance that is new."""

    def __init__(self, table: Table, clock: Clock, background: Background) -> None:
        self._table, self._clock, self._background = table, clock, background
        self._latest: dict[_Skill, int] = {}
        self._stored: dict[_Skill, int] = {}

    def latest(self, skill: _Skill) -> int:
        return self._latest.get(skill, 0)

    async def load(self, skill: _Skill) -> None:
        """Read the stored cost, unless this instance knows one or has already looked."""
        if skill not in self._latest:
            with suppress(StoreUnavailable), store_deadline.within(0):
                item = await self._table.get(_key(skill))
                self._stored.setdefault(skill, int(item.data) if item else 0)
                self._latest.setdefault(skill, self._stored[skill])

    def note(self, skill: _Skill, nanos: int, *, price: int) -> None:
        """Keep a reported cost, if it is above the listed price."""
        self._latest[skill] = nanos = nanos if nanos > price else 0
        low, high = sorted((nanos, self._stored.get(skill, 0)))
        if high > low * STORE_AT_RATIO:
            self._stored[skill] = nanos
            self._background.spawn(self._store(skill, nanos))

    async def _store(self, skill: _Skill, nanos: int) -> None:
        async def overwrite(_: Item | None) -> Item:
            return Item(_key(skill), b"%d" % nanos, new_token(), self._clock.now() + KEPT_S)

        with suppress(StoreUnavailable):
            await update(self._table, _key(skill), overwrite, sync=False)
