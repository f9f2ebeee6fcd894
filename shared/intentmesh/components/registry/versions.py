"""The catalogue's versions in the store: immutable blobs, and one small pointer to the current.

Every blob is noted in the table. `sweep` marks a noted blob when it first finds it out of use, and
removes it `GRACE_S` later. That outlasts both a request that still holds the old version and a
writer that has stored its blobs and not yet moved the pointer.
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
_POINTER = Key("catalogue")
_NOTES = "catalogue-blobs"


class Snapshot(NamedTuple):
    version: int
    catalogue: Catalogue
    index: str  # type: ignore[assignment]  # hides tuple.index


@dataclass(frozen=True)
class Version:
    snapshot: Snapshot
    file_json: bytes = b"{}"  # the last applied file, with only the keys that it wrote
    token: str | None = None  # the pointer's version; None before anything is stored

    @cached_property
    def file(self) -> MeshFile:
        return MeshFile.model_validate_json(self.file_json)


def file_json(file: MeshFile) -> bytes:
    # Dumping to Python first keeps money as Decimal, which `to_json` writes digit for digit.
    return to_json(file.model_dump(exclude_unset=True))


class Versions:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._table, self._blobs, self._clock = store.table, store.blobs, clock

    async def read(self, held: Version | None) -> Version:
        """The current version. While it is still `held`, that costs one small read."""
        pointer = await self._table.get(_POINTER)
        if pointer is None:
            return Version(Snapshot(0, Catalogue(), ""))
        if held and held.token == pointer.version:
            return held
        place = json.loads(pointer.data)
        blob = await self._blobs.get(place["blob"])
        if blob is None:
            raise StoreUnavailable(f"The catalogue's blob {place['blob']} is missing.")
        catalogue_json, _, applied = zlib.decompress(blob).partition(b"\n")
        try:
            catalogue = Catalogue.model_validate_json(catalogue_json)
        except ValidationError:
            raise StoreUnavailable(
                "The stored catalogue was written by a later intentmesh. Upgrade this one."
            ) from None
        snapshot = Snapshot(place["version"], catalogue, place["index"])
        return Version(snapshot, applied, pointer.version)

    async def write(
        self, after: Version, catalogue: Catalogue, applied: bytes, index: str
    ) -> Version | None:
        """Store the version that follows `after`. None if another writer got there first."""
        encoded = to_json(catalogue.model_dump(exclude_defaults=True))
        if len(encoded) > limits.CONFIG_BYTES:
            raise too_large(
                f"The catalogue would be past the limit of {limits.CONFIG_BYTES >> 20} MiB. "
                "Remove some peers or examples."
            )
        number, token = after.snapshot.version + 1, new_token()
        name = f"catalogue/{number}-{token}"
        await self.note(name)
        await self._blobs.put(name, zlib.compress(encoded + b"\n" + applied, 1))
        place = json.dumps({"version": number, "blob": name, "index": index}).encode()
        written = await self._table.put(Item(_POINTER, place, token), if_version=after.token)
        if not written.applied:
            return None
        return Version(Snapshot(number, catalogue, index), applied, token)

    async def note(self, name: str) -> None:
        """Put a new blob in the care of `sweep`. No name is ever used for a second blob."""
        note = Item(Key(_NOTES, name), version=new_token())
        await self._table.put(note, if_version=None, sync=False)

    async def sweep(self) -> None:
        notes = await self._table.query(_NOTES)
        pointer = await self._table.get(_POINTER)
        in_use = json.loads(pointer.data).values() if pointer else ()
        now = self._clock.now()
        for note in notes:
            unused = note.key.sk not in in_use
            if unused != bool(note.data):
                mark = str(now).encode() if unused else b""
                marked = replace(note, data=mark, version=new_token())
                await self._table.put(marked, if_version=note.version, sync=False)
            elif unused and now - float(note.data) >= GRACE_S:
                await self._blobs.delete(note.key.sk)
                await self._table.delete(note.key, if_version=note.version)
