"""The catalogue's versions in the store: immutable blobs, and one small pointer to the current.

Every blob is tracked by an item in the table. `sweep` marks a blob when it first finds it unused,
and removes it `GRACE_S` later. The delay protects both a request that still uses the old version
and a writer that has stored its blobs and not yet moved the pointer.
"""

import json
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, Store, StoreUnavailable, new_token
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile
from intentmesh_core.model import limits
from intentmesh_core.model.errors import too_large

GRACE_S = 300
POINTER = Key("catalogue")
_TRACKED_BLOBS = "catalogue-blobs"


class Snapshot(NamedTuple):
    version: int
    catalogue: Catalogue
    index: str  # type: ignore[assignment]  # hides tuple.index


@dataclass(frozen=True)
class Version:
    snapshot: Snapshot
    file_json: bytes = b"{}"  # the last applied file, with only the keys that it wrote
    pointer: Item | None = None  # None before anything is stored

    @cached_property
    def file(self) -> MeshFile:
        return MeshFile.model_validate_json(self.file_json)


def file_json(file: MeshFile) -> bytes:
    # Dumping to Python first keeps money as Decimal, which `to_json` writes digit for digit.
    return to_json(file.model_dump(exclude_unset=True))


class Versions:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._table, self._blobs, self._clock = store.table, store.blobs, clock

    async def read(self, cached: Version | None) -> Version:
        """The current version. While that is still `cached`, this costs one small read."""
        return await self.load(await self._table.get(POINTER), cached)

    async def load(self, pointer: Item | None, cached: Version | None) -> Version:
        """The version that `pointer` names."""
        if pointer is None:
            return Version(Snapshot(0, Catalogue(), ""))
        if cached and cached.pointer and cached.pointer.version == pointer.version:
            return cached
        target = json.loads(pointer.data)
        blob = await self._blobs.get(target["blob"])
        if blob is None:
            raise StoreUnavailable(f"The catalogue's blob {target['blob']} is missing.")
        catalogue_json, _, applied = zlib.decompress(blob).partition(b"\n")
        try:
            catalogue = Catalogue.model_validate_json(catalogue_json)
        except ValidationError:
            raise StoreUnavailable(
                "The stored catalogue was written by a later intentmesh. Upgrade this one."
            ) from None
        snapshot = Snapshot(target["version"], catalogue, target["index"])
        return Version(snapshot, applied, pointer)

    async def stage(
        self, after: Version, catalogue: Catalogue, applied: bytes, index: str
    ) -> Version:
        """Store the blob of the version that follows `after`. The caller writes its pointer."""
        encoded = to_json(catalogue.model_dump(exclude_defaults=True))
        if len(encoded) > limits.CONFIG_BYTES:
            raise too_large(
                f"The catalogue would be past the limit of {limits.CONFIG_BYTES >> 20} MiB. "
                "Remove some peers or examples."
            )
        number, token = after.snapshot.version + 1, new_token()
        name = f"catalogue/{number}-{token}"
        await self.track(name)
        await self._blobs.put(name, zlib.compress(encoded + b"\n" + applied, 1))
        target = json.dumps({"version": number, "blob": name, "index": index}).encode()
        return Version(Snapshot(number, catalogue, index), applied, Item(POINTER, target, token))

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
