"""Reads and writes the blobs of an index, and keeps the last of each kind in memory."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from zipfile import BadZipFile

from intentmesh.components.registry.index_names import IndexName
from intentmesh.components.registry.outline import Outline
from intentmesh.ports.runtime import Telemetry
from intentmesh.ports.storage import Blobs, StoreUnavailable

if TYPE_CHECKING:
    from intentmesh_core.matching.learned.embeddings import Vectors
    from intentmesh_core.matching.learned.index import Index

T = TypeVar("T", "Index", "Vectors", Outline)

_DAMAGED = (BadZipFile, EOFError, KeyError, ValueError)


class IndexStore:
    """A blob that cannot be read is logged, and comes back as None."""

    def __init__(self, blobs: Blobs, telemetry: Telemetry) -> None:
        self._blobs, self._telemetry = blobs, telemetry
        self._cached: dict[str, tuple[str, Any]] = {}  # a blob's name and content, by kind
        self._lost: set[str] = set()  # blobs that are missing from the store, or damaged

    def is_lost(self, name: IndexName) -> bool:
        return name.whole in self._lost or name.vectors in self._lost

    def forget_whole(self) -> None:
        """Free the index before the next one comes, as it can be most of a process's memory."""
        self._cached.pop("whole", None)

    async def whole(self, name: IndexName) -> "Index | None":
        return await self._get("whole", name.whole, _load_index)

    async def outline(self, name: IndexName) -> Outline | None:
        return await self._get("outline", name.outline, Outline.load)

    async def vectors(self, name: IndexName) -> "Vectors | None":
        return await self._get("vectors", name.vectors, _load_vectors) if name.vectors else None

    async def put(self, kind: str, name: IndexName, content: T) -> None:
        blob = name.blobs()[kind]
        await self._blobs.put(blob, await asyncio.to_thread(content.dump))
        self._cached[kind] = blob, content

    async def _get(self, kind: str, blob: str, load: Callable[[bytes], T]) -> T | None:
        cached: tuple[str, T | None] = self._cached.get(kind, ("", None))
        if cached[0] == blob:
            return cached[1]
        del cached
        self._cached.pop(kind, None)
        try:
            content = await asyncio.to_thread(load, await self._blobs.get(blob) or b"")
        except (StoreUnavailable, *_DAMAGED) as error:
            self._telemetry.log("index_unread", level="warning", cause=type(error).__name__)
            if not isinstance(error, StoreUnavailable):
                self._lost.add(blob)
            return None
        self._cached[kind] = blob, content
        return content


def _load_index(data: bytes) -> "Index":
    from intentmesh_core.matching.learned.index import Index

    return Index.load(data)


def _load_vectors(data: bytes) -> "Vectors":
    from intentmesh_core.matching.learned.embeddings import Vectors

    return Vectors.load(data)
