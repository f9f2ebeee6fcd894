"""The registry: the one catalogue that every instance routes by, and every way to change it."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from intentmesh.components.registry import audit
from intentmesh.components.registry.card_reader import (
    CardReader,
    CardResult,
    Discover,
    with_card_results,
)
from intentmesh.components.registry.index_names import IndexName
from intentmesh.components.registry.pieces import Pieces
from intentmesh.components.registry.versions import GRACE_S, POINTER, Version, Versions
from intentmesh.components.registry.versions import Snapshot as Snapshot
from intentmesh.ports.runtime import Clock, Telemetry
from intentmesh.ports.storage import Item, Store, StoreUnavailable
from intentmesh.ports.update import WriteContention, update
from intentmesh_core.catalogue.cards import has_card
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, Peer
from intentmesh_core.catalogue.changes import Change, diff
from intentmesh_core.catalogue.merge import merge
from intentmesh_core.catalogue.pools import with_ids
from intentmesh_core.model.errors import MeshError, wrong_state

CACHE_S = 1.0
_STALE_AFTER_S = 1.0  # how long a request waits on a slow store before it uses the last snapshot
# It waits longer after a pause, as when Lambda thaws, since a token may have been revoked.
_OLD_S, _OLD_STALE_AFTER_S = 60.0, 5.0
_APPLY_READ_S = 3.0
_REFRESH_READ_S = 15.0
_SWEEP_S = 60
COMPACT_AFTER_S = 600  # how long changes are stored as a delta, so that one rebuild covers many
_AUDITED_CHANGES = 50


class Indexer(Protocol):
    async def prepare(
        self, catalogue: Catalogue, previous: str | None, *, whole: bool = False
    ) -> str: ...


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
        # Called with each catalogue that this instance starts to use.
        self.watchers: list[Callable[[Catalogue], None]] = []
        self._cached: Version | None = None
        self._checked_at = self._swept_at = -math.inf
        self._read_task: asyncio.Task[Version] | None = None
        self._write_lock = asyncio.Lock()

    async def current(self) -> Snapshot:
        """The catalogue, cached for `CACHE_S`. If the store is slow or down, the last one read."""
        if self._cached and 0 <= self._clock.now() - self._checked_at < CACHE_S:
            return self._cached.snapshot
        if self._read_task is None or self._read_task.done():
            self._read_task = asyncio.create_task(self._read_or_cached())
        if self._cached is None:
            return (await asyncio.shield(self._read_task)).snapshot
        is_old = self._clock.now() - self._checked_at > _OLD_S
        wait_s = _OLD_STALE_AFTER_S if is_old else _STALE_AFTER_S
        done, _ = await asyncio.wait([self._read_task], timeout=wait_s)
        if not done:
            self._checked_at = self._clock.now()
        return self._cached.snapshot

    async def latest(self) -> Snapshot:
        """The catalogue as stored now, for a change that depends on what is there."""
        return (await self._read()).snapshot

    async def is_applied(self, file: MeshFile) -> bool:
        """Whether this is the file that was applied last."""
        return (await self._read()).content.file.same_json(Pieces.of_file(file))

    async def apply(
        self, file: MeshFile, *, actor: str, dry_run: bool = False, if_version: int | None = None
    ) -> Applied:
        """Merge `file` into the catalogue. With `if_version`, only if it is at that version."""
        encoded = Pieces.of_file(file)
        start = await self._read()
        card_results = {}
        base, draft = file, start.snapshot.catalogue
        if not start.content.file.same_json(encoded):
            # An entry that has not changed is then one object in both files, which `merge` skips.
            entries = dict(zip(encoded.peers, file.peers, strict=True))
            base = start.content.file.parse(MeshFile, entries)
            draft = merge(base, file, start.snapshot.catalogue)
            unread = [peer for peer in draft.peers if peer.unread and peer.trust != "denied"]
            card_results = await self._cards.read(unread, draft, within_s=_APPLY_READ_S)

        def edit(stored: Version) -> Catalogue:
            if stored.content.file.same_json(encoded):
                return stored.snapshot.catalogue
            version = stored.snapshot.version
            # Refuse if another file was applied meanwhile: merging would remove what it added.
            is_same_file = stored.content.file.same_json(start.content.file)
            if not is_same_file or if_version not in (None, version):
                raise wrong_state(
                    "catalogue_changed",
                    f"The catalogue changed meanwhile, and is at version {version}. "
                    "Nothing was applied. Look at the new diff, then apply again.",
                )
            current = stored.snapshot.catalogue
            merged = draft if current is start.snapshot.catalogue else merge(base, file, current)
            return with_card_results(merged, card_results)

        if dry_run:
            before = start.snapshot.catalogue
            catalogue = with_ids(before, edit(start))
            return Applied(start.snapshot.version, diff(before, catalogue), catalogue)
        after, changes = await self._commit(edit, encoded, actor, "apply", "config")
        return Applied(after.version, changes, after.catalogue)

    async def change(
        self,
        edit: Callable[[Catalogue], Catalogue],
        *,
        actor: str,
        action: str,
        target: str,
        warnings: Sequence[str] = (),
    ) -> Snapshot:
        """Store `edit(catalogue)`. `edit` may run several times, and may raise `MeshError`.

        `warnings` go into the audit entry.
        """
        snapshot, _ = await self._commit(
            lambda stored: edit(stored.snapshot.catalogue), None, actor, action, target, warnings
        )
        return snapshot

    async def read_card(self, peer: Peer, catalogue: Catalogue) -> CardResult:
        return (await self._cards.read([peer], catalogue, within_s=_REFRESH_READ_S))[peer.id]

    async def refresh(self) -> None:
        """Read the cards that are due, and remove old blobs. With nothing due it is nearly free."""
        catalogue = (await self.current()).catalogue
        if peers := await self._cards.take_due(catalogue):
            await self._refresh(peers, catalogue)
        if self._clock.now() - self._swept_at >= _SWEEP_S:
            self._swept_at = self._clock.now()
            await self._versions.sweep()
            await self._compact()
            # An empty change rebuilds an index that was built while the encoder was down.
            if catalogue.matching.semantic:
                await self.change(
                    lambda stored: stored, actor="mesh", action="reindex", target="index"
                )

    async def _compact(self) -> None:
        """Store the catalogue and its index whole, once they have been a delta for a while.

        It takes no lock, so no change waits for it. If one comes first, the next round tries again.
        """
        old = self._cached
        if not (old and old.pointer and old.delta_since):
            return
        if self._clock.now() - old.delta_since < COMPACT_AFTER_S:
            return
        _, catalogue, before = old.snapshot
        index = await self._matcher.prepare(catalogue, before, whole=True)
        await self._track(index, before)
        new = await self._versions.stage_whole(old, index)
        assert new.pointer
        written = await self._table.put(new.pointer, if_version=old.pointer.version)
        if written.applied and self._cached is old:
            self._cache(new)

    async def _track(self, index: str, *earlier: str | None) -> None:
        """Track the blobs of `index` that are not also those of an earlier one."""
        tracked = {blob for name in earlier for blob in IndexName.parse(name).blobs().values()}
        for blob in {*IndexName.parse(index).blobs().values()} - tracked:
            await self._versions.track(blob)

    async def refresh_peer(self, peer_id: str) -> None:
        """Read one peer's card now, as when it has said that its tools changed."""
        catalogue = (await self.current()).catalogue
        peer = catalogue.peer_by_id.get(peer_id)
        if peer and has_card(peer) and peer.trust != "denied":
            await self._refresh([peer], catalogue)

    async def _refresh(self, peers: list[Peer], catalogue: Catalogue) -> None:
        card_results = await self._cards.read(peers, catalogue, within_s=_REFRESH_READ_S)
        for name, (_, card) in card_results.items():
            if isinstance(card, MeshError):
                self._telemetry.log("card_unread", level="warning", peer=name, code=card.code)
        try:
            await self.change(
                lambda stored: with_card_results(stored, card_results),
                actor="mesh",
                action="peer.refresh",
                target=peers[0].id if len(peers) == 1 else "peers",
            )
        except MeshError as error:
            self._telemetry.log("refresh_refused", level="warning", cause=error.message)

    async def _read(self) -> Version:
        cached, asked_at = self._cached, self._clock.now()
        found = await self._versions.read(cached)
        # Cache what was read, unless this instance stored a later version during the read.
        if self._cached is cached or found.snapshot.version > self._version:
            self._cache(found)
            self._checked_at = asked_at
        return self._cached or found

    def _cache(self, version: Version) -> None:
        self._cached = version
        for watcher in self.watchers:
            watcher(version.snapshot.catalogue)

    def _cache_if_newer(self, version: Version) -> None:
        if version.snapshot.version > self._version:
            self._cache(version)

    @property
    def _version(self) -> int:
        return self._cached.snapshot.version if self._cached else 0

    async def _read_or_cached(self) -> Version:
        """Read the current version, falling back to the cached one if the store is down."""
        try:
            return await self._read()
        except StoreUnavailable as error:
            if self._cached is None:
                raise
            self._telemetry.log("catalogue_stale", level="warning", cause=str(error))
            self._checked_at = self._clock.now()
            return self._cached

    async def _commit(
        self,
        edit: Callable[[Version], Catalogue],
        applied: Pieces | None,
        actor: str,
        action: str,
        target: str,
        warnings: Sequence[str] = (),
    ) -> tuple[Snapshot, list[Change]]:
        async with self._write_lock:
            before, after = await self._swap(edit, applied)
        if after.version == before.version:
            return after, []
        changes = diff(before.catalogue, after.catalogue)
        self._telemetry.log(
            "catalogue_changed", version=after.version, actor=actor, action=action, target=target
        )
        if changes:
            await self._audit(after.version, changes, actor, action, target, warnings)
        for peer in after.catalogue.peers:
            was = before.catalogue.peer_by_id.get(peer.id)
            if was and peer.pending and peer.pending != was.pending and not peer.rejected:
                self._telemetry.log("peer_change_pending", level="warning", peer=peer.id)
                await self._telemetry.announce("peer_change_pending", peer=peer.id)
        return after, changes

    async def _swap(
        self, edit: Callable[[Version], Catalogue], applied: Pieces | None
    ) -> tuple[Snapshot, Snapshot]:
        """Store the edited catalogue by compare-and-swap. Returns it as it was and as it is."""
        before = after = await self._read()
        built: str | None = None
        built_at = -math.inf

        async def next_pointer(pointer: Item | None) -> Item | None:
            nonlocal before, after, built, built_at
            before = after = await self._versions.load(pointer, before)
            self._cache_if_newer(before)
            old = before.snapshot
            catalogue = with_ids(old.catalogue, edit(before))
            same = catalogue == old.catalogue
            # Reuse the index from a try that lost the race, unless a sweep may soon remove it.
            reusable = built if not same and self._clock.now() - built_at < GRACE_S / 2 else None
            index = await self._matcher.prepare(catalogue, reusable or old.index or None)
            if index not in (old.index, built):
                await self._track(index, old.index, built)
                built, built_at = index, self._clock.now()
            file = applied or before.content.file
            if same and index == old.index and file.same_json(before.content.file):
                return None
            after = await self._versions.stage(before, catalogue, file, index)
            return after.pointer

        try:
            await update(self._table, POINTER, next_pointer, current=before.pointer)
        except WriteContention:
            raise wrong_state(
                "catalogue_changed",
                "The catalogue is changing too often. Nothing was stored; try again.",
            ) from None
        self._cache_if_newer(after)
        return before.snapshot, after.snapshot

    async def _audit(
        self,
        version: int,
        changes: list[Change],
        actor: str,
        action: str,
        target: str,
        warnings: Sequence[str],
    ) -> None:
        lines = [str(change) for change in changes[:_AUDITED_CHANGES]]
        detail = {"version": version, "changes": lines, "more": len(changes) - len(lines)}
        if warnings:
            detail["warnings"] = warnings[:_AUDITED_CHANGES]
        try:
            await audit.record(
                self._table, self._clock, actor=actor, action=action, target=target, detail=detail
            )
        except StoreUnavailable:
            # Log and go on: the change is stored, so the caller must be told that it succeeded.
            self._telemetry.log("audit_lost", level="error", actor=actor, action=action, **detail)
