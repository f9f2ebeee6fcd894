"""A counter with a ceiling, atomic across instances, on no single hot partition.

The ceiling is split over several items, called stripes, and a call takes from one at random. If a
stripe has too little left for an amount, the remainder moves to a pool item that is tried last, so
the whole ceiling can be used. The move is two writes. A crash between them loses less than one
amount, and never lets more than the ceiling through.

A meter of money (`money=True`) does more than a meter of calls: its number of stripes is stored, a
write against its ceiling survives a loss of power, and each hold is settled at most once. Settling
may add to a stripe beyond its share, so such a meter also checks the sum of its stripes.
"""

from collections import deque
from random import Random
from typing import NamedTuple

from intentmesh.ports.storage import Item, Key, StoreUnavailable, Table, new_token

USED = "used"
MAX_CACHED_METERS = 10_000  # bounds memory, since each caller starts a new meter every day
MAX_UNSETTLED = 10_000  # bounds memory while the store is down; past it the oldest refund is lost


class Hold(NamedTuple):
    """An amount taken from a meter, which may still be refunded."""

    pk: str
    marker: str | None  # a counter that the refund removes, so that a repeated refund is refused
    expires_at: float


class Meters:
    def __init__(self, table: Table, rng: Random) -> None:
        self._table, self._rng = table, rng
        self._stripe_counts: dict[str, int] = {}
        self._unsettled: deque[tuple[Hold, int]] = deque(maxlen=MAX_UNSETTLED)

    async def take(
        self, name: str, amount: int, ceiling: int, expires_at: float, *, money: bool
    ) -> Hold | None:
        """Take from a striped meter. None when the ceiling does not allow it."""
        stripes = await self._stripe_count(name, expires_at) if money else self._table.shards
        if stripes == 1:
            return await self.take_at(f"{name}#0", amount, ceiling, expires_at, money=money)
        if money and await self._sum(name, stripes) + amount > ceiling:
            return None
        pool = f"{name}#pool"
        for stripe in self._rng.sample(range(stripes), stripes):
            pk, share = f"{name}#{stripe}", (ceiling + stripe) // stripes
            hold, used = await self._try_take(pk, amount, share, expires_at, money)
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

    async def _stripe_count(self, name: str, expires_at: float) -> int:
        """The number of stripes that the meter was first used with.

        If it followed a change in `Table.shards`, new stripes would let the ceiling be passed.
        """
        if name not in self._stripe_counts:
            split = Item(Key(f"{name}#split"), b"%d" % self._table.shards, new_token(), expires_at)
            _, stored = await self._table.put(split, if_version=None, sync=False)
            if len(self._stripe_counts) >= MAX_CACHED_METERS:
                self._stripe_counts.clear()
            self._stripe_counts[name] = int((stored or split).data)
        return self._stripe_counts[name]

    async def take_at(
        self, pk: str, amount: int, ceiling: int | None, expires_at: float, *, money: bool
    ) -> Hold | None:
        """Take from the one item at `pk`. None when the ceiling does not allow it."""
        return (await self._try_take(pk, amount, ceiling, expires_at, money))[0]

    async def _try_take(
        self, pk: str, amount: int, ceiling: int | None, expires_at: float, money: bool
    ) -> tuple[Hold | None, int]:
        """The hold, or None if it was refused, and how much of the item is now used."""
        hold = Hold(pk, f"h{new_token(6)}" if money else None, expires_at)
        try:
            applied, item = await self._table.add(
                Key(pk),
                {USED: amount, hold.marker: 1} if hold.marker else {USED: amount},
                ceilings=None if ceiling is None else {USED: ceiling},
                expires_at=expires_at,
                sync=money and ceiling is not None and amount > 0,
            )
        except StoreUnavailable:
            # Refund the amount, because the write may have applied and the call will not be made.
            if hold.marker:
                await self.settle(hold, amount)
            raise
        return hold if applied else None, item.counters.get(USED, 0) if item else 0

    async def settle(self, hold: Hold, refund: int) -> None:
        """Give `refund` back, or take more if it is negative.

        If the store is down, `catch_up` does it later.
        """
        try:
            await self._refund(hold, refund)
        except StoreUnavailable:
            # Without a marker a repeat may apply twice. That is safe only for an extra charge.
            if hold.marker or refund < 0:
                self._unsettled.append((hold, refund))

    async def _refund(self, hold: Hold, refund: int) -> None:
        await self._table.add(
            Key(hold.pk),
            {USED: -refund},
            consume=hold.marker,
            expires_at=hold.expires_at,
            sync=refund < 0 and bool(hold.marker),
        )

    async def catch_up(self) -> None:
        """Make the refunds that failed while the store was down."""
        while self._unsettled:
            hold, refund = self._unsettled.popleft()
            try:
                await self._refund(hold, refund)
            except StoreUnavailable:
                self._unsettled.appendleft((hold, refund))
                return

    async def used(self, name: str) -> int:
        split = await self._table.get(Key(f"{name}#split"))
        return await self._sum(name, int(split.data) if split else self._table.shards)

    async def _sum(self, name: str, stripes: int) -> int:
        parts = [*map(str, range(stripes)), "pool"]
        items = await self._table.get_many([Key(f"{name}#{part}") for part in parts])
        return sum(item.counters.get(USED, 0) for item in items.values())
