"""The matcher's index: builds and stores it when a catalogue changes, and loads it for requests.

numpy is imported only when an index is built or loaded, so requests by `intent` never pay for it.
"""

import asyncio
import math
import os
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from intentmesh.encoders.base import EncoderFailure
from intentmesh.encoders.model import PAUSE_S, Model
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock, Secrets, Telemetry
from intentmesh.ports.storage import Blobs, StoreUnavailable, new_token
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.corpus import SkillTexts, fingerprint, skill_texts
from intentmesh_core.matching.rules import Rules

if TYPE_CHECKING:
    from intentmesh_core.matching.learned.arrays import Array
    from intentmesh_core.matching.learned.embeddings import Calibration, EmbeddingIndex
    from intentmesh_core.matching.learned.index import Index
    from intentmesh_core.matching.learned.matcher import LearnedMatcher

NO_MODEL = "none"
_NOT_EMBEDDED = "The catalogue is not yet encoded with this model. That is tried once a minute."

# Use one BLAS thread, because the matrices are small and idle threads spin. This must be set before
# numpy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class IndexName(NamedTuple):
    """An index's blob name: the fingerprint of its texts, its model's tag and a nonce.

    The nonce makes each name unique, so that a new index never takes the name of a swept blob.
    """

    texts: str
    model: str
    nonce: str

    @classmethod
    def parse(cls, name: str | None) -> "IndexName":
        parts = (name or "").removeprefix("index/").split("-")
        return cls(*parts) if len(parts) == 3 else cls("", NO_MODEL, "")

    def __str__(self) -> str:
        return f"index/{'-'.join(self)}"


class Loaded(NamedTuple):
    """Everything that matching needs for one catalogue, in memory."""

    catalogue: Catalogue
    name: str
    rules: Rules
    position: dict[str, int]
    learned: "LearnedMatcher | None"  # None when there is no skill to match
    expires_at: float  # when to load again, if the stored index could not be read


class Indexes:
    def __init__(
        self, blobs: Blobs, http: HttpClient, secrets: Secrets, telemetry: Telemetry, clock: Clock
    ) -> None:
        self._blobs, self._telemetry, self._clock = blobs, telemetry, clock
        # Two, since requests go on with the old model while `apply` encodes with the new one.
        self._model = lru_cache(2)(
            partial(
                Model,
                blobs=blobs,
                http=http,
                secrets=secrets,
                telemetry=telemetry,
                clock=self._clock,
            )
        )
        self._loaded: Loaded | None = None
        self._loading = asyncio.Lock()
        self._unreadable: str | None = None  # an index that is missing from the store, or damaged
        self._cached: tuple[IndexName, Index] | None = None  # the last one built or read
        # The last embeddings, by model tag. They are kept for reuse even if a later index has none.
        self._vectors: dict[str, EmbeddingIndex] = {}

    async def prepare(self, catalogue: Catalogue, previous: str | None) -> str:
        """Build and store the index, unless `previous` will do. Returns its blob name."""
        skills, texts = await asyncio.to_thread(_corpus, catalogue)
        before = IndexName.parse(None if previous == self._unreadable else previous)
        tag, embedded = NO_MODEL, None
        if catalogue.matching.uses_model and skills:
            model = self._model(catalogue.matching.encoder)
            try:
                tag = await model.tag(download=True)
                if (before.texts, before.model) != (texts, tag):
                    embedded = await self._embed(model, tag, skills, before)
            except EncoderFailure:
                tag = before.model if before.texts == texts else NO_MODEL
        if (before.texts, before.model) == (texts, tag):
            return str(before)
        name, data = IndexName(texts, tag, new_token(6)), b""
        if skills:
            self._cached = None  # free it first: an index can be most of a process's memory
            index = await asyncio.to_thread(_build, skills, embedded)
            data = await asyncio.to_thread(index.dump)
            self._cache(name, index)
        await self._blobs.put(str(name), data)
        return str(name)

    async def warm(self, catalogue: Catalogue, index: str) -> None:
        """Load the index and the model ahead of the first request."""
        await self.load(catalogue, index)
        if catalogue.matching.uses_model:
            with suppress(EncoderFailure):  # it is logged, and each answer will say so
                await self._model(catalogue.matching.encoder).tag()

    async def model_of(
        self, settings: EncoderSettings, name: str, index: "Index"
    ) -> tuple[Model, int]:
        """The model that made the index's vectors, and their length."""
        model = self._model(settings)
        if await model.tag() != IndexName.parse(name).model or not index.embeddings:
            raise EncoderFailure(model.last_failure or _NOT_EMBEDDED)
        return model, len(index.embeddings.centre)

    async def _embed(
        self, model: Model, tag: str, skills: list[SkillTexts], before: IndexName
    ) -> "tuple[Calibration, Array]":
        if before.model == tag:
            await self._fetch(before)
        texts = [text for skill in skills for text in skill.texts]
        return await model.embed(texts, self._vectors.get(tag))

    def _cache(self, name: IndexName, index: "Index") -> None:
        self._cached = name, index
        if index.embeddings:
            self._vectors = {name.model: index.embeddings}

    async def _fetch(self, name: IndexName) -> "Index | None":
        """The index from the cache or the store, or None if it cannot be read."""
        if self._cached and self._cached[0] == name:
            return self._cached[1]
        self._cached = None
        stored = await asyncio.to_thread(import_module, "intentmesh_core.matching.learned.index")
        try:
            data = await self._blobs.get(str(name))
            index: Index = await asyncio.to_thread(stored.Index.load, data or b"")
        except (StoreUnavailable, *stored.DAMAGED) as error:
            self._telemetry.log("index_unread", level="warning", cause=type(error).__name__)
            if not isinstance(error, StoreUnavailable):
                self._unreadable = str(name)
            return None
        self._cache(name, index)
        return index

    async def load(self, catalogue: Catalogue, name: str) -> Loaded:
        if loaded := self._current(catalogue, name):
            return loaded
        async with self._loading:
            if loaded := self._current(catalogue, name):
                return loaded
            skills, texts = await asyncio.to_thread(_corpus, catalogue)
            stored, index, expires_at = IndexName.parse(name), None, math.inf
            self._loaded = None  # free it first, so that two indexes are not in memory at once
            if skills:
                if stored.texts == texts:
                    index = await self._fetch(stored)
                elif stored.model != NO_MODEL and catalogue.matching.uses_model:
                    index = await self._upgrade(catalogue.matching.encoder, skills, stored)
                if not index and stored.model != NO_MODEL:  # only the store has the vectors
                    expires_at = self._clock.now() + PAUSE_S
            self._loaded = await asyncio.to_thread(
                _assemble, catalogue, name, skills, index, expires_at
            )
            return self._loaded

    async def _upgrade(
        self, settings: EncoderSettings, skills: list[SkillTexts], stored: IndexName
    ) -> "Index | None":
        """Build in memory from an earlier release's index, encoding only the texts that it lacks.

        This keeps the model in use until the next `prepare` stores an index of this release.
        """
        model = self._model(settings)
        try:
            embedded = await self._embed(model, await model.tag(), skills, stored)
        except EncoderFailure:
            return None
        return await asyncio.to_thread(_build, skills, embedded)

    def _current(self, catalogue: Catalogue, name: str) -> Loaded | None:
        loaded = self._loaded
        if loaded and loaded.catalogue is catalogue and loaded.name == name:
            return loaded if self._clock.now() < loaded.expires_at else None
        return None


def _corpus(catalogue: Catalogue) -> tuple[list[SkillTexts], str]:
    skills = skill_texts(catalogue)
    return skills, fingerprint(skills)


def _build(
    skills: list[SkillTexts], embedded: "tuple[Calibration, Array] | None" = None
) -> "Index":
    from intentmesh_core.matching.learned.index import Index, Rows

    return Index.build(Rows.of(skills), embedded)


def _assemble(
    catalogue: Catalogue,
    name: str,
    skills: list[SkillTexts],
    index: "Index | None",
    expires_at: float,
) -> Loaded:
    """Compile the rules and the matcher. With no stored index, build one in memory.

    That keeps routing working while the store is down.
    """
    learned = None
    if skills:
        from intentmesh_core.matching.learned.matcher import LearnedMatcher

        learned = LearnedMatcher(skills, index or _build(skills))
    position = {skill.id: at for at, skill in enumerate(skills)}
    rules = Rules(skills, catalogue.matching, catalogue.learned)
    return Loaded(catalogue, name, rules, position, learned, expires_at)
