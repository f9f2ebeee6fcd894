"""The catalogue's versions in the store: immutable blobs, and one small pointer to the current.

A version of a large catalogue is stored as a delta: a blob with the peers that differ from a base,
which is the last blob that was stored whole. A reader needs those two, however many changes there
have been.

Every blob is tracked by an item in the table. `sweep` marks a blob when it first finds it unused,
and removes it `GRACE_S` later. The delay protects both a request that still uses the old version
and a writer that has stored its blobs and not yet moved the pointer.
"""

import asyncio
import json
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from pydantic import ValidationError

from intentmesh.components.registry.index_names import IndexName
from intentmesh.components.registry.pieces import Pieces
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, Store, StoreUnavailable, new_token
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, Peer
from intentmesh_core.model import limits
from intentmesh_core.model.errors import too_large

GRACE_S = 300
POINTER = Key("catalogue")
_TRACKED_BLOBS = "catalogue-blobs"
_SMALL_BYTES = 128 * 1024  # a catalogue of this size is stored whole in a few milliseconds
_DELTA_SHARE = 1 / 8  # a delta that is larger than this share of the whole saves too little


class Snapshot(NamedTuple):
    version: int
    catalogue: Catalogue
    index: str  # type: ignore[assignment]  # hides tuple.index


class Content(NamedTuple):
    """What a version's blob holds."""

    catalogue: Pieces
    file: Pieces  # the last applied file

    @classmethod
    def unpack(cls, blob: bytes) -> "Content":
        catalogue, _, file = zlib.decompress(blob).partition(b"\n")
        return cls(Pieces.from_line(catalogue), Pieces.from_line(file))

    def pack(self) -> bytes:
        return zlib.compress(self.catalogue.line() + b"\n" + self.file.line(), 1)

    def peer_bytes(self) -> int:
        return sum(len(peer) for pieces in self for peer in pieces.peers)


_EMPTY = Content(Pieces(b"{}"), Pieces(b"{}"))


class Base(NamedTuple):
    name: str
    content: Content


@dataclass(frozen=True)
class Version:
    snapshot: Snapshot
    content: Content = _EMPTY
    # These are None before anything is stored.
    pointer: Item | None = None
    base: Base | None = None  # a version that is stored whole is its own base
    delta_since: float | None = None  # since when the catalogue or its index is stored as a delta

    def peers(self) -> "zip[tuple[bytes, Peer]]":
        """Each peer with its JSON. There are none if an earlier release stored this version."""
        return zip(self.content.catalogue.peers, self.snapshot.catalogue.peers, strict=False)


def file_json(file: MeshFile) -> bytes:
    return Pieces.of_file(file).json()


class Versions:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._table, self._blobs, self._clock = store.table, store.blobs, clock

    async def read(self, cached: Version | None) -> Version:
        """The current version. While that is still `cached`, this costs one small read."""
        return await self.load(await self._table.get(POINTER), cached)

    async def load(self, pointer: Item | None, cached: Version | None) -> Version:
        """The version that `pointer` names. It shares its unchanged peers with `cached`."""
        if pointer is None:
            return Version(Snapshot(0, Catalogue(), ""))
        if cached and cached.pointer and cached.pointer.version == pointer.version:
            return cached
        target = json.loads(pointer.data)
        base, base_name = cached.base if cached else None, target.get("base", target["blob"])
        if not base or base.name != base_name:
            base = Base(base_name, await self._content(base_name))
        content = base.content
        if base_name != target["blob"]:
            content = Content(*map(Pieces.expanded, await self._content(target["blob"]), content))
        try:
            catalogue = content.catalogue.parse(Catalogue, dict(cached.peers()) if cached else {})
        except ValidationError:
            raise StoreUnavailable(
                "The stored catalogue was written by a later intentmesh. Upgrade this one."
            ) from None
        snapshot = Snapshot(target["version"], catalogue, target["index"])
        return Version(snapshot, content, pointer, base, target.get("delta_since"))

    async def _content(self, name: str) -> Content:
        blob = await self._blobs.get(name)
        if blob is None:
            raise StoreUnavailable(f"The catalogue's blob {name} is missing.")
        if len(blob) > _SMALL_BYTES:
            return await asyncio.to_thread(Content.unpack, blob)
        return Content.unpack(blob)

    async def stage(
        self, after: Version, catalogue: Catalogue, applied: Pieces, index: str
    ) -> Version:
        """Store the blob of the version that follows `after`. The caller writes its pointer."""
        known = {id(peer): encoded for encoded, peer in after.peers()}
        content = Content(Pieces.of_catalogue(catalogue, known), applied)
        if content.catalogue.size() > limits.CONFIG_BYTES:
            raise too_large(
                f"The catalogue would be past the limit of {limits.CONFIG_BYTES >> 20} MiB. "
                "Remove some peers or examples."
            )
        snapshot = Snapshot(after.snapshot.version + 1, catalogue, index)
        return await self._store(snapshot, content, after.base, after.delta_since)

    async def stage_whole(self, version: Version, index: str) -> Version:
        """Store a version again under the same number, without a delta."""
        snapshot = version.snapshot._replace(index=index)
        return await self._store(snapshot, version.content, None, None)

    async def _store(
        self, snapshot: Snapshot, content: Content, base: Base | None, delta_since: float | None
    ) -> Version:
        token = new_token()
        name = f"catalogue/{snapshot.version}-{token}"
        delta = _delta(content, base.content) if base else None
        await self.track(name)
        await self._blobs.put(name, await asyncio.to_thread((delta or content).pack))
        # `sweep` keeps the blobs whose names are values of the pointer.
        target: dict[str, object] = {"version": snapshot.version, "blob": name}
        target |= IndexName.parse(snapshot.index).blobs() | {"index": snapshot.index}
        if base and delta:
            target["base"] = base.name
        else:
            base = Base(name, content)
        if delta or IndexName.parse(snapshot.index).base:
            target["delta_since"] = delta_since = delta_since or self._clock.now()
        else:
            delta_since = None
        pointer = Item(POINTER, json.dumps(target).encode(), token)
        return Version(snapshot, content, pointer, base, delta_since)

    async def track(self, name: str) -> None:
        """Record a new blob, so that `sweep` removes it once unused. No name is used twice."""
        item = Item(Key(_TRACKED_BLOBS, name), version=new_token())
        await self._table.put(item, if_version=None, sync=False)

    async def sweep(self) -> None:
        tracked = await self._table.query(_TRACKED_BLOBS)
        pointer = await self._table.get(POINTER)
        in_use = json.loads(pointer.data).values() if pointer else ()
        now = self._clock.now()
        for item in tracked:
            unused = item.key.sk not in in_use
            if unused != bool(item.data):
                mark = str(now).encode() if unused else b""
                marked = replace(item, data=mark, version=new_token())
                await self._table.put(marked, if_version=item.version, sync=False)
            elif unused and now - float(item.data) >= GRACE_S:
                await self._blobs.delete(item.key.sk)
                await self._table.delete(item.key, if_version=item.version)


def _delta(content: Content, base: Content) -> Content | None:
    """`content` as a delta, or None if it is better stored whole."""
    whole = content.peer_bytes()
    if whole < _SMALL_BYTES:
        return None
    delta = Content(*map(Pieces.abbreviated, content, base))
    changed = max(delta.peer_bytes(), base.peer_bytes() - whole)
    return delta if changed <= _DELTA_SHARE * whole else None
