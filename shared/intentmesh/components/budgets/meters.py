"""A counter with a ceiling, atomic across instances, on no single hot partition.

The ceiling is split over stripes, and a call takes from one at random. A stripe too full for an
amount gives what it has left to a pool, which is tried last, so the whole ceiling can be used.
A fault between those two writes loses less than one amount, and never lets more through.
"""

from collections import deque
from random import Random
from typing import NamedTuple

from intentmesh.ports.storage import Item, Key, StoreUnavailable, Table, new_token

USED = "used"
SPLITS_KEPT = 10_000


class Hold(NamedTuple):
    """An amount taken from a meter. Its marker makes giving back safe to repeat."""

    pk: str
    marker: str | None
    expires_at: float


class Meters:
    def __init__(self, table: Table, rng: Random) -> None:
        self._table, self._rng = table, rng
        self._splits: dict[str, int] = {}
        self._unsettled: deque[tuple[Hold, int]] = deque(maxlen=10_000)

    async def take(
        self, name: str, amount: int, ceiling: int, expires_at: float, *, money: bool
    ) -> Hold | None:
        """Take from a striped meter. None when the ceiling does not allow it."""
        stripes = await self._stripes(name, expires_at) if money else self._table.shards
        if stripes == 1:
            return await self.take_at(f"{name}#0", amount, ceiling, expires_at, money=money)
        pool = f"{name}#pool"
        for stripe in self._rng.sample(range(stripes), stripes):
            pk, share = f"{name}#{stripe}", (ceiling + stripe) // stripes
            hold, used = await self._try(pk, amount, share, expires_at, money)
            while not hold and used < share:
                left = share - used
                moved, item = await self._table.add(
                    Key(pk), {USED: left}, ceilings={USED: share}, expires_at=expires_at
                )
                if moved:
                    await self._table.add(Key(pool), {USED: -left}, expires_at=expires_at)
                    break
                used = item.counters.get(USED, share) if item else share
            if hold:
                return hold
        return await self.take_at(pool, amount, 0, expires_at, money=money)

    async def _stripes(self, name: str, expires_at: float) -> int:
        """A meter keeps its first split. Under a new one, its stripes would have room again."""
        if name not in self._splits:
            split = Item(Key(f"{name}#split"), b"%d" % self._table.shards, new_token(), expires_at)
            _, held = await self._table.put(split, if_version=None, sync=False)
            if len(self._splits) >= SPLITS_KEPT:
                self._splits.clear()
            self._splits[name] = int((held or split).data)
        return self._splits[name]

    async def take_at(
        self, pk: str, amount: int, ceiling: int | None, expires_at: float, *, money: bool
    ) -> Hold | None:
        return (await self._try(pk, amount, ceiling, expires_at, money))[0]

    async def _try(
        self, pk: str, amount: int, ceiling: int | None, expires_at: float, money: bool
    ) -> tuple[Hold | None, int]:
        hold = Hold(pk, f"h{new_token(6)}" if money else None, expires_at)
        try:
            applied, item = await self._table.add(
                Key(pk),
                {USED: amount, hold.marker: 1} if hold.marker else {USED: amount},
                ceilings=None if ceiling is None else {USED: ceiling},
                expires_at=expires_at,
                sync=money and ceiling is not None,
            )
        except StoreUnavailable:
            if hold.marker:  # it may have applied, and nothing will be sent for it
                await self.settle(hold, amount)
            raise
        return hold if applied else None, item.counters.get(USED, 0) if item else 0

    async def settle(self, hold: Hold, refund: int) -> None:
        """Give `refund` back and keep the rest. Never raises: it is tried again by `catch_up`."""
        try:
            await self._give_back(hold, refund)
        except StoreUnavailable:
            if hold.marker:
                self._unsettled.append((hold, refund))

    async def _give_back(self, hold: Hold, refund: int) -> None:
        await self._table.add(
            Key(hold.pk), {USED: -refund}, consume=hold.marker, expires_at=hold.expires_at
        )

    async def catch_up(self) -> None:
        while self._unsettled:
            hold, refund = self._unsettled.popleft()
            try:
                await self._give_back(hold, refund)
            except StoreUnavailable:
                self._unsettled.appendleft((hold, refund))
                return

    async def used(self, name: str) -> int:
        split = await self._table.get(Key(f"{name}#split"))
        parts = [*map(str, range(int(split.data) if split else self._table.shards)), "pool"]
        items = await self._table.get_many([Key(f"{name}#{part}") for part in parts])
        return sum(item.counters.get(USED, 0) for item in items.values())
