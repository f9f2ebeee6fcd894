"""From a request's text to a skill: builds, stores and loads the index, and runs the stages.

numpy is imported only when an index is built or loaded, so requests by `intent` never pay for it.
"""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from intentmesh.encoders.base import EncoderFailure
from intentmesh.encoders.model import PAUSE_S, Model, missing_part
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock, Secrets, Telemetry
from intentmesh.ports.storage import Blobs, StoreUnavailable, new_token
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.corpus import SkillTexts, fingerprint, skill_texts
from intentmesh_core.matching.request import query_texts
from intentmesh_core.matching.rules import Rules
from intentmesh_core.matching.verdict import Guess, Verdict, decide
from intentmesh_core.model.answer import Match, Matched

if TYPE_CHECKING:
    from intentmesh_core.matching.learned.arrays import Array
    from intentmesh_core.matching.learned.embeddings import Calibration, EmbeddingIndex
    from intentmesh_core.matching.learned.index import Index
    from intentmesh_core.matching.learned.matcher import LearnedMatcher

SuccessRates = Callable[[Sequence[str]], Awaitable[Mapping[str, float]]]

_NO_MODEL = "none"
_LONG_TEXT = 5_000
_NOT_EMBEDDED = "The catalogue is not yet encoded with this model. That is tried once a minute."
_ONLY_OVERRIDES = (
    "matching.fallback_mode is `never` and there is no model, so text is matched only by "
    "overrides. Set matching.semantic to true, or change the mode."
)

# Use one BLAS thread, because the matrices are small and idle threads spin. This must be set before
# numpy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class _IndexName(NamedTuple):
    """An index's blob name: the fingerprint of its texts, its model's tag and a nonce.

    The nonce makes each name unique, so that a new index never takes the name of a swept blob.
    """

    texts: str
    model: str
    nonce: str

    @classmethod
    def parse(cls, name: str | None) -> "_IndexName":
        parts = (name or "").removeprefix("index/").split("-")
        return cls(*parts) if len(parts) == 3 else cls("", _NO_MODEL, "")

    def __str__(self) -> str:
        return f"index/{'-'.join(self)}"


class _Loaded(NamedTuple):
    """Everything that matching needs for one catalogue, in memory."""

    catalogue: Catalogue
    name: str
    rules: Rules
    position: dict[str, int]
    learned: "LearnedMatcher | None"  # None when there is no skill to match
    expires_at: float  # when to load again, if the stored index could not be read


class Matcher:
    def __init__(
        self,
        blobs: Blobs,
        http: HttpClient,
        secrets: Secrets,
        telemetry: Telemetry,
        clock: Clock | None = None,
    ) -> None:
        self._blobs, self._telemetry, self._clock = blobs, telemetry, clock or Clock()
        # Two, since requests go on with the old model while `apply` encodes with the new one.
        self._model = lru_cache(2)(
            partial(Model, http=http, secrets=secrets, telemetry=telemetry, clock=self._clock)
        )
        self._loaded: _Loaded | None = None
        self._loading = asyncio.Lock()
        self._unreadable: str | None = None  # an index that is missing from the store, or damaged
        self._cached: tuple[_IndexName, Index] | None = None  # the last one built or read
        # The last embeddings, by model tag. They are kept for reuse even if a later index has none.
        self._vectors: dict[str, EmbeddingIndex] = {}

    async def prepare(self, catalogue: Catalogue, previous: str | None) -> str:
        """Build and store the index, unless `previous` will do. Returns its blob name."""
        skills, texts = await asyncio.to_thread(_corpus, catalogue)
        before = _IndexName.parse(None if previous == self._unreadable else previous)
        tag, embedded = _NO_MODEL, None
        if catalogue.matching.uses_model and skills:
            model = self._model(catalogue.matching.encoder)
            try:
                tag = await model.tag(download=True)
                if (before.texts, before.model) != (texts, tag):
                    embedded = await self._embed(model, tag, skills, before)
            except EncoderFailure:
                tag = before.model if before.texts == texts else _NO_MODEL
        if (before.texts, before.model) == (texts, tag):
            return str(before)
        name, data = _IndexName(texts, tag, new_token(6)), b""
        if skills:
            self._cached = None  # free it first: an index can be most of a process's memory
            index = await asyncio.to_thread(_build, skills, embedded)
            data = await asyncio.to_thread(index.dump)
            self._cache(name, index)
        await self._blobs.put(str(name), data)
        return str(name)

    async def warm(self, catalogue: Catalogue, index: str) -> None:
        """Load the index and the model ahead of the first request."""
        await self._load(catalogue, index)
        if catalogue.matching.uses_model:
            with suppress(EncoderFailure):  # it is logged, and each answer will say so
                await self._model(catalogue.matching.encoder).tag()

    async def match(
        self,
        catalogue: Catalogue,
        index: str,
        text: str,
        *,
        allowed: Collection[str] | None,
        success_rates: SuccessRates,
    ) -> Matched:
        """Find the skill for `text` among `allowed`. `success_rates` is called only for a tie."""
        (verdict,), degraded = await self.verdicts(
            catalogue, index, text, allowed, [catalogue.matching.threshold]
        )
        tied = len(verdict.winners) > 1
        matched = verdict.break_tie(await success_rates(verdict.winners) if tied else {})
        if degraded:
            self._telemetry.count("matching_degraded")
            matched.degraded = degraded
        no_model = degraded or not catalogue.matching.semantic
        if no_model and catalogue.matching.fallback_mode == "never" and not matched.intent:
            matched.reason = (
                "Text is not matched: there is no model to use, and matching.fallback_mode is "
                "`never`. Send `intent`, or change the mode."
            )
        return matched

    async def search(
        self,
        catalogue: Catalogue,
        index: str,
        text: str,
        *,
        allowed: Collection[str] | None,
        limit: int,
    ) -> list[Match]:
        """Up to `limit` of the skills in `allowed` that fit `text`, best first."""
        (verdict,), _ = await self.verdicts(
            catalogue, index, text, allowed, [catalogue.matching.threshold]
        )
        return verdict.matches[:limit]

    async def verdicts(
        self,
        catalogue: Catalogue,
        index: str,
        text: str,
        allowed: Collection[str] | None,
        thresholds: Sequence[float],
    ) -> tuple[list[Verdict], str | None]:
        """The verdict at each threshold, and why the model could not be used, if so."""
        settings = catalogue.matching
        loaded = await self._load(catalogue, index)
        if len(text) > _LONG_TEXT:
            findings = await asyncio.to_thread(loaded.rules.apply, text, allowed)
        else:
            findings = loaded.rules.apply(text, allowed)
        lexical: list[Guess] = []
        guesses: list[Guess] = []
        degraded, may_fall_back = None, settings.fallback_mode != "never"
        if (learned := loaded.learned) and (texts := query_texts(text)):
            queries, vectors = [learned.query(one, allowed) for one in texts], None
            if settings.uses_model:
                try:
                    model, width = await self._model_of(settings.encoder, index, learned.index)
                    # Only a local model is skipped for a clear lexical match. A hosted one may be
                    # more accurate, and only a call shows that it is down.
                    if may_fall_back and settings.encoder.type == "onnx":
                        lexical = learned.clear_lexical_guesses(queries)
                    if not _reaches(lexical, max(thresholds)):
                        vectors = await model.encode(texts, width)
                except EncoderFailure as failure:
                    degraded = failure.message
            if vectors is not None or (may_fall_back and not lexical):
                guesses = learned.guess(queries, vectors)
        verdicts = [
            decide(
                findings,
                lexical if _reaches(lexical, threshold) else guesses or lexical,
                rules_decide=may_fall_back,
                threshold=threshold,
                position=loaded.position,
            )
            for threshold in thresholds
        ]
        return verdicts, degraded

    async def _model_of(
        self, settings: EncoderSettings, name: str, index: "Index"
    ) -> tuple[Model, int]:
        """The model that made the index's vectors, and their length."""
        model = self._model(settings)
        if await model.tag() != _IndexName.parse(name).model or not index.embeddings:
            raise EncoderFailure(model.last_failure or _NOT_EMBEDDED)
        return model, len(index.embeddings.centre)

    async def _embed(
        self, model: Model, tag: str, skills: list[SkillTexts], before: _IndexName
    ) -> "tuple[Calibration, Array]":
        if before.model == tag:
            await self._fetch(before)
        texts = [text for skill in skills for text in skill.texts]
        return await model.embed(texts, self._vectors.get(tag))

    def _cache(self, name: _IndexName, index: "Index") -> None:
        self._cached = name, index
        if index.embeddings:
            self._vectors = {name.model: index.embeddings}

    async def _fetch(self, name: _IndexName) -> "Index | None":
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

    async def _load(self, catalogue: Catalogue, name: str) -> _Loaded:
        if loaded := self._current(catalogue, name):
            return loaded
        async with self._loading:
            if loaded := self._current(catalogue, name):
                return loaded
            skills, texts = await asyncio.to_thread(_corpus, catalogue)
            stored, index, expires_at = _IndexName.parse(name), None, math.inf
            self._loaded = None  # free it first, so that two indexes are not in memory at once
            if skills and stored.texts == texts:
                index = await self._fetch(stored)
                if not index and stored.model != _NO_MODEL:  # only the store has the vectors
                    expires_at = self._clock.now() + PAUSE_S
            self._loaded = await asyncio.to_thread(
                _assemble, catalogue, name, skills, index, expires_at
            )
            return self._loaded

    def _current(self, catalogue: Catalogue, name: str) -> _Loaded | None:
        loaded = self._loaded
        if loaded and loaded.catalogue is catalogue and loaded.name == name:
            return loaded if self._clock.now() < loaded.expires_at else None
        return None


def model_warning(catalogue: Catalogue, index: str | None = None) -> str | None:
    """Why the model that the config needs cannot be used here. It loads and calls nothing.

    Given the index that `apply` built, it also knows of a download or an endpoint that failed.
    """
    settings = catalogue.matching
    if not settings.uses_model:
        return _ONLY_OVERRIDES if settings.fallback_mode == "never" else None
    cause = missing_part(settings.encoder)
    if (
        not cause
        and index
        and _IndexName.parse(index).model == _NO_MODEL
        and skill_texts(catalogue)
    ):
        cause = "The catalogue could not be encoded; `encoder_failed` in the log gives the cause."
    how = "only by overrides" if settings.fallback_mode == "never" else "without the model"
    return cause and f"matching.semantic is true, but text will be matched {how}. {cause}"


def _reaches(guesses: list[Guess], threshold: float) -> bool:
    return bool(guesses) and guesses[0].confidence >= threshold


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
) -> _Loaded:
    """Compile the rules and the matcher. With no stored index, build one in memory.

    That keeps routing working while the store is down.
    """
    learned = None
    if skills:
        from intentmesh_core.matching.learned.matcher import LearnedMatcher

        learned = LearnedMatcher(skills, index or _build(skills))
    position = {skill.id: at for at, skill in enumerate(skills)}
    rules = Rules(skills, catalogue.matching, catalogue.learned)
    return _Loaded(catalogue, name, rules, position, learned, expires_at)
