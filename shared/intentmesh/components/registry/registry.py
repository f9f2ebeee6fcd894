"""The registry: the one catalogue that every instance routes by, and every way to change it."""

import asyncio
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from intentmesh.components.registry import audit
from intentmesh.components.registry.card_reader import CardReader, Discover, Reading, with_readings
from intentmesh.components.registry.versions import GRACE_S, Version, Versions, file_json
from intentmesh.components.registry.versions import Snapshot as Snapshot
from intentmesh.ports.runtime import Clock, Telemetry
from intentmesh.ports.storage import Store, StoreUnavailable
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, Peer
from intentmesh_core.catalogue.changes import Change, diff
from intentmesh_core.catalogue.clashes import separate
from intentmesh_core.catalogue.merge import merge
from intentmesh_core.model.errors import MeshError, wrong_state

CACHE_S = 1.0
_STALE_AFTER_S = 1.0  # how long a request waits on a slow store before it uses the last snapshot
_APPLY_READ_S = 3.0
_REFRESH_READ_S = 15.0
_SWEEP_S = 60
_TRIES = 100
_AUDITED_CHANGES = 50


class Indexer(Protocol):
    async def prepare(self, catalogue: Catalogue, previous: str | None) -> str: ...


class Applied(NamedTuple):
    version: int  # after a dry run, the version that the changes were worked out against
    changes: list[Change]
    catalogue: Catalogue


class Registry:
    def __init__(
        self, store: Store, clock: Clock, matcher: Indexer, discover: Discover, telemetry: Telemetry
    ) -> None:
        self._table, self._clock = store.table, clock
        self._matcher, self._telemetry = matcher, telemetry
        self._versions = Versions(store, clock)
        self._cards = CardReader(store.table, clock, discover)
        # Told of each catalogue that this instance takes up.
        self.watchers: list[Callable[[Catalogue], None]] = []
        self._held: Version | None = None
        self._checked_at = self._swept_at = -math.inf
        self._reading: asyncio.Task[Version] | None = None
        self._writing = asyncio.Lock()

    async def current(self) -> Snapshot:
        if self._held and 0 <= self._clock.now() - self._checked_at < CACHE_S:
            return self._held.snapshot
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._check())
        if self._held is None:
            return (await asyncio.shield(self._reading)).snapshot
        done, _ = await asyncio.wait([self._reading], timeout=_STALE_AFTER_S)
        if not done:
            self._checked_at = self._clock.now()
        return self._held.snapshot

    async def latest(self) -> Snapshot:
        """The catalogue as stored now, for a change that depends on what is there."""
        return (await self._read()).snapshot

    async def apply(
        self, file: MeshFile, *, actor: str, dry_run: bool = False, if_version: int | None = None
    ) -> Applied:
        encoded = file_json(file)
        start = await self._read()
        readings = {}
        if start.file_json != encoded:
            draft = merge(start.file, file, start.snapshot.catalogue)
            unread = [peer for peer in draft.peers if peer.unread and peer.trust != "denied"]
            readings = await self._cards.read(unread, draft, within_s=_APPLY_READ_S)

        def edit(held: Version) -> Catalogue:
            if held.file_json == encoded:
                return held.snapshot.catalogue
            # Merging onto another's file would take out whatever that file added.
            if held.file_json != start.file_json or if_version not in (None, held.snapshot.version):
                raise wrong_state(
                    "catalogue_changed",
                    f"The catalogue changed meanwhile, and is at version {held.snapshot.version}. "
                    "Nothing was applied. Look at the new diff, then apply again.",
                )
            return with_readings(merge(held.file, file, held.snapshot.catalogue), readings)

        if dry_run:
            before = start.snapshot.catalogue
            catalogue = separate(before, edit(start))
            return Applied(start.snapshot.version, diff(before, catalogue), catalogue)
        after, changes = await self._commit(edit, encoded, actor, "apply", "config")
        return Applied(after.version, changes, after.catalogue)

    async def change(
        self, edit: Callable[[Catalogue], Catalogue], *, actor: str, action: str, target: str
    ) -> Snapshot:
        """`edit` runs again whenever another writer gets in first. It may raise `MeshError`."""
        snapshot, _ = await self._commit(
            lambda held: edit(held.snapshot.catalogue), None, actor, action, target
        )
        return snapshot

    async def read_card(self, peer: Peer, catalogue: Catalogue) -> Reading:
        return (await self._cards.read([peer], catalogue, within_s=_REFRESH_READ_S))[peer.id]

    async def refresh(self) -> None:
        """Read the cards that are due, and remove old blobs. With nothing due it is nearly free."""
        catalogue = (await self.current()).catalogue
        if peers := await self._cards.take_due(catalogue):
            readings = await self._cards.read(peers, catalogue, within_s=_REFRESH_READ_S)
            for name, (_, card) in readings.items():
                if isinstance(card, MeshError):
                    self._telemetry.log("card_unread", level="warning", peer=name, code=card.code)
            try:
                await self.change(
                    lambda held: with_readings(held, readings),
                    actor="mesh",
                    action="peer.refresh",
                    target=peers[0].id if len(peers) == 1 else "peers",
                )
            except MeshError as error:
                self._telemetry.log("refresh_refused", level="warning", cause=error.message)
        if self._clock.now() - self._swept_at >= _SWEEP_S:
            self._swept_at = self._clock.now()
            await self._versions.sweep()
            if catalogue.matching.semantic:  # its index may have been built with the encoder down
                await self.change(lambda held: held, actor="mesh", action="reindex", target="index")

    async def _read(self) -> Version:
        held, asked_at = self._held, self._clock.now()
        found = await self._versions.read(held)
        # This instance may have stored a later version while the read was under way.
        if self._held is held or found.snapshot.version > self._version:
            self._hold(found)
            self._checked_at = asked_at
        return self._held or found

    def _hold(self, version: Version) -> None:
        self._held = version
        for watcher in self.watchers:
            watcher(version.snapshot.catalogue)

    @property
    def _version(self) -> int:
        return self._held.snapshot.version if self._held else 0

    async def _check(self) -> Version:
        try:
            return await self._read()
        except StoreUnavailable as error:
            if self._held is None:
                raise
            self._telemetry.log("catalogue_stale", level="warning", cause=str(error))
            self._checked_at = self._clock.now()
            return self._held

    async def _commit(
        self,
        edit: Callable[[Version], Catalogue],
        applied: bytes | None,
        actor: str,
        action: str,
        target: str,
    ) -> tuple[Snapshot, list[Change]]:
        async with self._writing:
            before, after = await self._swap(edit, applied)
        if after.version == before.version:
            return after, []
        changes = diff(before.catalogue, after.catalogue)
        self._telemetry.log(
            "catalogue_changed", version=after.version, actor=actor, action=action, target=target
        )
        if changes:
            await self._audit(after.version, changes, actor, action, target)
        return after, changes

    async def _swap(
        self, edit: Callable[[Version], Catalogue], applied: bytes | None
    ) -> tuple[Snapshot, Snapshot]:
        built, built_at = None, -math.inf
        for _ in range(_TRIES):
            held = await self._read()
            before = held.snapshot
            catalogue = separate(before.catalogue, edit(held))
            # An index from a lost try is used again, unless a sweep could be about to remove it.
            same = catalogue == before.catalogue
            reusable = built if not same and self._clock.now() - built_at < GRACE_S / 2 else None
            index = await self._matcher.prepare(catalogue, reusable or before.index or None)
            if index not in (before.index, built):
                built, built_at = index, self._clock.now()
                await self._versions.note(index)
            file = applied or held.file_json
            if same and (index, file) == (before.index, held.file_json):
                return before, before
            if written := await self._versions.write(held, catalogue, file, index):
                if written.snapshot.version > self._version:
                    self._hold(written)
                return before, written.snapshot
        raise wrong_state(
            "catalogue_changed",
            "The catalogue is changing too often. Nothing was stored; try again.",
        )

    async def _audit(
        self, version: int, changes: list[Change], actor: str, action: str, target: str
    ) -> None:
        lines = [str(change) for change in changes[:_AUDITED_CHANGES]]
        detail = {"version": version, "changes": lines, "more": len(changes) - len(lines)}
        try:
            await audit.record(
                self._table, self._clock, actor=actor, action=action, target=target, detail=detail
            )
        except StoreUnavailable:
            # The change is stored, so the caller must hear that it was made.
            self._telemetry.log("audit_lost", level="error", actor=actor, action=action, **detail)
