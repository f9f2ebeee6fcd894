"""The matcher's index: builds and stores it when a catalogue changes, and loads it for requests.

A small change to a large catalogue is a delta. Its writer only names the whole index that it
builds on, and stores the vectors of any new texts. An instance that matches text indexes the
changed skills itself, and joins them to the whole index, which it already has in memory.

numpy is imported only when an index is built or loaded, so requests by `intent` never pay for it.
"""

import asyncio
import math
import os
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from intentmesh.components.registry.index_names import NO_MODEL, IndexName
from intentmesh.components.registry.index_store import IndexStore
from intentmesh.components.registry.outline import SMALL_TEXTS, Outline
from intentmesh.encoders.base import EncoderFailure
from intentmesh.encoders.model import PAUSE_S, Model
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock, Secrets, Telemetry
from intentmesh.ports.storage import Blobs, new_token
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.corpus import Corpus, SkillTexts, is_early_fingerprint
from intentmesh_core.matching.rules import Rules

if TYPE_CHECKING:
    from intentmesh_core.matching.learned.arrays import Array
    from intentmesh_core.matching.learned.embeddings import Calibration, Vectors
    from intentmesh_core.matching.learned.index import Index
    from intentmesh_core.matching.learned.matcher import LearnedMatcher
    from intentmesh_core.matching.learned.view import IndexView

    Embedded = tuple[Calibration, Array]

_NOT_EMBEDDED = "The catalogue is not yet encoded with this model. That is tried once a minute."

# Use one BLAS thread, because the matrices are small and idle threads spin. This must be set before
# numpy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Loaded(NamedTuple):
    """Everything that matching needs for one catalogue, in memory."""

    catalogue: Catalogue
    name: str
    fingerprint: str  # of its skills' texts
    rules: Rules
    position: dict[str, int]
    learned: "LearnedMatcher | None"  # None when there is no skill to match
    expires_at: float  # when to load again, if the stored index could not be read


class Indexes:
    def __init__(
        self, blobs: Blobs, http: HttpClient, secrets: Secrets, telemetry: Telemetry, clock: Clock
    ) -> None:
        self._store, self._clock = IndexStore(blobs, telemetry), clock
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
        self._last_corpus: Corpus | None = None
        # The last vectors, by model tag. They are kept for reuse even if a later index has none.
        self._vectors: dict[str, list[Vectors]] = {}

    async def prepare(
        self, catalogue: Catalogue, previous: str | None, *, whole: bool = False
    ) -> str:
        """Store the index, unless `previous` will do, and return its name.

        It is a delta on `previous` if the change is small, unless it must be `whole`.
        """
        corpus, before = await self._corpus(catalogue), IndexName.parse(previous)
        is_usable = not self._store.is_lost(before) and not (whole and before.base)
        is_same = is_usable and corpus.has_fingerprint(before.texts)
        tag, model = NO_MODEL, None
        if catalogue.matching.uses_model and corpus.skills:
            model = self._model(catalogue.matching.encoder)
            try:
                tag = await model.tag(download=True)
            except EncoderFailure:
                tag, model = before.model, None
        if is_same and before.model == tag:
            return str(before)
        if is_usable and before.model == tag and not whole:
            name = await self._store_delta(corpus, before, model)
            if name:
                return str(name)
        embedded = None
        if model:
            with suppress(EncoderFailure):
                embedded = await self._embed(model, tag, corpus.skills, before)
        if tag != NO_MODEL and not embedded:
            # Keep the vectors that there are, if the texts have not changed.
            if is_same or (whole and before.model != NO_MODEL):
                return str(before)
            tag = NO_MODEL
        return str(await self._store_whole(corpus, tag, embedded))

    async def _corpus(self, catalogue: Catalogue) -> Corpus:
        corpus = self._last_corpus
        if not corpus or corpus.catalogue is not catalogue:
            corpus = self._last_corpus = await asyncio.to_thread(Corpus, catalogue, corpus)
        return corpus

    async def _store_whole(
        self, corpus: Corpus, tag: str, embedded: "Embedded | None"
    ) -> IndexName:
        self._store.forget_whole()
        if corpus.texts < SMALL_TEXTS and not embedded:
            return IndexName(corpus.fingerprint, NO_MODEL, "")
        name = IndexName(corpus.fingerprint, tag, new_token(6))
        index = await asyncio.to_thread(_build, corpus.skills, embedded)
        await self._store.put("whole", name, index)
        if index.embeddings:
            self._vectors = {tag: [index.embeddings.by_text]}
        if corpus.texts >= SMALL_TEXTS:
            await self._store.put("outline", name, _outline(index))
        return name

    async def _store_delta(
        self, corpus: Corpus, before: IndexName, model: Model | None
    ) -> IndexName | None:
        """Store a delta on the whole index of `before`, if one will do."""
        if corpus.texts < SMALL_TEXTS or not before.nonce or is_early_fingerprint(before.texts):
            return None
        outline = await self._store.outline(before)
        if not outline or (added := outline.added(corpus)) is None:
            return None
        name = IndexName(corpus.fingerprint, before.model, new_token(6), before.whole)
        if name.vectors:
            earlier = await self._store.vectors(before)
            vectors = await _new_vectors(outline, added, earlier, model)
            await self._store.put("vectors", name, vectors)
        return name

    async def warm(self, catalogue: Catalogue, index: str) -> None:
        """Load the index and the model ahead of the first request."""
        await self.load(catalogue, index)
        if catalogue.matching.uses_model:
            with suppress(EncoderFailure):  # it is logged, and each answer will say so
                await self._model(catalogue.matching.encoder).tag()

    async def model_of(
        self, settings: EncoderSettings, name: str, index: "IndexView"
    ) -> tuple[Model, int]:
        """The model that made the index's vectors, and their length."""
        model = self._model(settings)
        if await model.tag() != IndexName.parse(name).model or not index.embeddings:
            raise EncoderFailure(model.last_failure or _NOT_EMBEDDED)
        return model, len(index.embeddings.centre)

    async def _embed(
        self, model: Model, tag: str, skills: list[SkillTexts], stored: IndexName
    ) -> "Embedded":
        """The vectors of the skills' texts. Only those that `stored` lacks are encoded."""
        if stored.model == tag and (whole := await self._store.whole(stored)) and whole.embeddings:
            added = await self._store.vectors(stored)
            self._vectors = {tag: [whole.embeddings.by_text, *filter(None, [added])]}
        return await model.embed(_texts(skills), self._vectors.get(tag, ()))

    async def follow(self, catalogue: Catalogue, name: str) -> None:
        """Load a changed index ahead of the next request, if this instance has matched text."""
        if self._loaded:
            await self.load(catalogue, name)

    async def load(self, catalogue: Catalogue, name: str) -> Loaded:
        if loaded := self._current(catalogue, name):
            return loaded
        async with self._loading:
            if loaded := self._current(catalogue, name):
                return loaded
            corpus, stored = await self._corpus(catalogue), IndexName.parse(name)
            earlier = self._loaded.rules if self._loaded else None
            view = self._unchanged_view(corpus, name)
            self._loaded = None  # free it first, so that two indexes are not in memory at once
            if corpus.skills and not view:
                view = await self._open(corpus, stored)
            # Without the vectors that the store should have had, try again soon.
            is_complete = stored.model == NO_MODEL or not view or view.embeddings
            expires_at = math.inf if is_complete else self._clock.now() + PAUSE_S
            self._loaded = await asyncio.to_thread(
                _assemble, corpus, name, view, earlier, expires_at
            )
            return self._loaded

    async def _open(self, corpus: Corpus, stored: IndexName) -> "IndexView":
        """The stored index, with the skills that it lacks.

        A whole one is built in memory if it is not stored, or is of an earlier release and has
        other texts. So it is if it cannot be read, which keeps routing working in an outage.
        """
        skills, settings = corpus.skills, corpus.catalogue.matching
        base = await self._store.whole(stored) if stored.nonce else None
        has_vectors = bool(base and base.embeddings and settings.uses_model)
        if base and base.embeddings:
            self._vectors = {stored.model: [base.embeddings.by_text]}
        if base and is_early_fingerprint(stored.texts) and corpus.has_fingerprint(stored.texts):
            base = await asyncio.to_thread(base.with_skills, skills)
        added = Outline.of(base.rows, base.digests.tobytes()).added(corpus) if base else None
        wanted, embedded = skills if added is None else added, None
        if has_vectors and wanted:
            model = self._model(settings.encoder)
            with suppress(EncoderFailure):
                if await model.tag() == stored.model:
                    embedded = await self._embed(model, stored.model, wanted, stored)
        return await asyncio.to_thread(
            _view, skills, None if added is None else base, wanted, embedded
        )

    def _unchanged_view(self, corpus: Corpus, name: str) -> "IndexView | None":
        """The loaded index, after a change such as a drain, which leaves the texts as they were."""
        loaded = self._loaded
        if not (loaded and loaded.learned and loaded.expires_at == math.inf):
            return None
        is_same = (loaded.name, loaded.fingerprint) == (name, corpus.fingerprint)
        return loaded.learned.index if is_same else None

    def _current(self, catalogue: Catalogue, name: str) -> Loaded | None:
        loaded = self._loaded
        if loaded and loaded.catalogue is catalogue and loaded.name == name:
            return loaded if self._clock.now() < loaded.expires_at else None
        return None


def _texts(skills: list[SkillTexts]) -> list[str]:
    return [text for skill in skills for text in skill.texts]


def _build(skills: list[SkillTexts], embedded: "Embedded | None") -> "Index":
    from intentmesh_core.matching.learned.index import Index

    return Index.build(skills, embedded)


def _outline(index: "Index") -> Outline:
    outline = Outline.of(index.rows, index.digests.tobytes())
    if not index.embeddings:
        return outline
    vectors = index.embeddings.by_text
    return outline._replace(encoded=vectors._replace(quantised=vectors.quantised[:0]).dump())


async def _new_vectors(
    outline: Outline, added: list[SkillTexts], earlier: "Vectors | None", model: Model | None
) -> "Vectors":
    """The vectors of the added skills' texts that the whole index lacks.

    If the model fails, they are those of the `earlier` delta. Readers then encode the rest.
    """
    from intentmesh_core.matching.learned.embeddings import Vectors, digests

    whole, texts = Vectors.load(outline.encoded), _texts(added)
    texts = [text for text, row in zip(texts, whole.find(texts), strict=True) if row < 0]
    vectors = earlier or whole._replace(digests=whole.digests[:0])
    if model:
        with suppress(EncoderFailure):
            _, quantised = await model.embed(texts, [vectors])
            return vectors._replace(digests=digests(texts), quantised=quantised)
    return vectors


def _view(
    skills: list[SkillTexts],
    base: "Index | None",
    lacking: list[SkillTexts],
    embedded: "Embedded | None",
) -> "IndexView":
    """Index the skills that `base` is lacking, which with no `base` are all of them."""
    from intentmesh_core.matching.learned.index import Index
    from intentmesh_core.matching.learned.view import IndexView

    if not base:
        return IndexView.of(skills, Index.build(lacking, embedded))
    return IndexView.of(skills, base, Index.build(lacking, embedded, base) if lacking else None)


def _assemble(
    corpus: Corpus, name: str, view: "IndexView | None", earlier: Rules | None, expires_at: float
) -> Loaded:
    catalogue, skills, learned = corpus.catalogue, corpus.skills, None
    if view:
        from intentmesh_core.matching.learned.matcher import LearnedMatcher

        learned = LearnedMatcher(skills, view)
    position = {skill.id: at for at, skill in enumerate(skills)}
    rules = Rules(skills, catalogue.matching, catalogue.learned, earlier)
    return Loaded(catalogue, name, corpus.fingerprint, rules, position, learned, expires_at)
