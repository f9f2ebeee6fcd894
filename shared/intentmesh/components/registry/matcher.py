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
from intentmesh_core.catalogue import matching_settings
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.corpus import Entry, entries, fingerprint
from intentmesh_core.matching.request import readings
from intentmesh_core.matching.rules import Rules
from intentmesh_core.matching.verdict import Guess, Verdict, decide
from intentmesh_core.model.answer import Matched

if TYPE_CHECKING:
    from intentmesh_core.matching.learned.arrays import Array
    from intentmesh_core.matching.learned.embeddings import Meaning, Space
    from intentmesh_core.matching.learned.index import Index
    from intentmesh_core.matching.learned.matcher import Learned

SuccessRates = Callable[[Sequence[str]], Awaitable[Mapping[str, float]]]

_NO_MODEL = "none"
_LONG_TEXT = 5_000
_NOT_EMBEDDED = "The catalogue is not yet encoded with this model. That is tried once a minute."
_ONLY_OVERRIDES = (
    "matching.fallback_mode is `never` and there is no model, so text is matched only by "
    "overrides. Set matching.semantic to true, or change the mode."
)

# The matrices are small, and idle BLAS threads spin. It reads this once, as numpy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class _Name(NamedTuple):
    """An index's blob name says what it was built from. The nonce keeps a name from coming back."""

    texts: str
    model: str
    nonce: str

    @classmethod
    def read(cls, name: str | None) -> "_Name":
        parts = (name or "").removeprefix("index/").split("-")
        return cls(*parts) if len(parts) == 3 else cls("", _NO_MODEL, "")

    def __str__(self) -> str:
        return f"index/{'-'.join(self)}"


class _Loaded(NamedTuple):
    catalogue: Catalogue
    name: str
    rules: Rules
    position: dict[str, int]
    learned: "Learned | None"  # None when there is no skill to match
    good_until: float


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
        self._lost: str | None = None  # an index that is missing from the store, or damaged
        self._held: tuple[_Name, Index] | None = None  # the last one built or read
        # The last vectors, by their model. They outlive an index built while the encoder was down.
        self._vectors: dict[str, Meaning] = {}

    async def prepare(self, catalogue: Catalogue, previous: str | None) -> str:
        """Build and store the index, unless `previous` will do. Returns its blob name."""
        skills, texts = await asyncio.to_thread(_read, catalogue)
        before = _Name.read(None if previous == self._lost else previous)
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
        name, data = _Name(texts, tag, new_token(6)), b""
        if skills:
            self._held = None  # a large index is most of a process's memory
            index = await asyncio.to_thread(_build, skills, embedded)
            data = await asyncio.to_thread(index.dump)
            self._hold(name, index)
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
        (verdict,), degraded = await self.judge(
            catalogue, index, text, allowed, [catalogue.matching.threshold]
        )
        tied = len(verdict.winners) > 1
        matched = verdict.settle(await success_rates(verdict.winners) if tied else {})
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

    async def judge(
        self,
        catalogue: Catalogue,
        index: str,
        text: str,
        allowed: Collection[str] | None,
        thresholds: Sequence[float],
    ) -> tuple[list[Verdict], str | None]:
        """The verdict at each threshold, and why the model could not be used, if so."""
        chosen = catalogue.matching
        loaded = await self._load(catalogue, index)
        if len(text) > _LONG_TEXT:
            findings = await asyncio.to_thread(loaded.rules.apply, text, allowed)
        else:
            findings = loaded.rules.apply(text, allowed)
        plain: list[Guess] = []
        guesses: list[Guess] = []
        degraded, offline = None, chosen.fallback_mode != "never"
        if (learned := loaded.learned) and (texts := readings(text)):
            read, vectors = [learned.read(one, allowed) for one in texts], None
            if chosen.uses_model:
                try:
                    model, width = await self._model_of(chosen.encoder, index, learned.index)
                    # A hosted model may know better, and only a call shows that it is down.
                    if offline and chosen.encoder.type == "onnx":
                        plain = learned.plain_guesses(read)
                    if not _reaches(plain, max(thresholds)):
                        vectors = await model.encode(texts, width)
                except EncoderFailure as failure:
                    degraded = failure.message
            if vectors is not None or (offline and not plain):
                guesses = learned.guess(read, vectors)
        verdicts = [
            decide(
                findings,
                plain if _reaches(plain, bar) else guesses or plain,
                rules_decide=offline,
                threshold=bar,
                position=loaded.position,
            )
            for bar in thresholds
        ]
        return verdicts, degraded

    async def _model_of(
        self, chosen: matching_settings.Encoder, name: str, index: "Index"
    ) -> tuple[Model, int]:
        """The model that made the index's vectors, and their length."""
        model = self._model(chosen)
        if await model.tag() != _Name.read(name).model or not index.meaning:
            raise EncoderFailure(model.last_failure or _NOT_EMBEDDED)
        return model, len(index.meaning.centre)

    async def _embed(
        self, model: Model, tag: str, skills: list[Entry], before: _Name
    ) -> "tuple[Space, Array]":
        if before.model == tag:
            await self._fetch(before)
        texts = [text for skill in skills for text in skill.texts]
        return await model.embed(texts, self._vectors.get(tag))

    def _hold(self, name: _Name, index: "Index") -> None:
        self._held = name, index
        if index.meaning:
            self._vectors = {name.model: index.meaning}

    async def _fetch(self, name: _Name) -> "Index | None":
        if self._held and self._held[0] == name:
            return self._held[1]
        self._held = None
        stored = await asyncio.to_thread(import_module, "intentmesh_core.matching.learned.index")
        try:
            data = await self._blobs.get(str(name))
            index: Index = await asyncio.to_thread(stored.Index.load, data or b"")
        except (StoreUnavailable, *stored.DAMAGED) as error:
            self._telemetry.log("index_unread", level="warning", cause=type(error).__name__)
            if not isinstance(error, StoreUnavailable):
                self._lost = str(name)
            return None
        self._hold(name, index)
        return index

    async def _load(self, catalogue: Catalogue, name: str) -> _Loaded:
        if loaded := self._current(catalogue, name):
            return loaded
        async with self._loading:
            if loaded := self._current(catalogue, name):
                return loaded
            skills, texts = await asyncio.to_thread(_read, catalogue)
            stored, index, good_until = _Name.read(name), None, math.inf
            self._loaded = None  # so that two indexes are not held at once
            if skills and stored.texts == texts:
                index = await self._fetch(stored)
                if not index and stored.model != _NO_MODEL:  # only the store has the vectors
                    good_until = self._clock.now() + PAUSE_S
            self._loaded = await asyncio.to_thread(
                _assemble, catalogue, name, skills, index, good_until
            )
            return self._loaded

    def _current(self, catalogue: Catalogue, name: str) -> _Loaded | None:
        loaded = self._loaded
        if loaded and loaded.catalogue is catalogue and loaded.name == name:
            return loaded if self._clock.now() < loaded.good_until else None
        return None


def model_warning(catalogue: Catalogue, index: str | None = None) -> str | None:
    """Why the model that the config needs cannot be used here. It loads and calls nothing.

    Given the index that `apply` built, it also knows of a download or an endpoint that failed.
    """
    chosen = catalogue.matching
    if not chosen.uses_model:
        return _ONLY_OVERRIDES if chosen.fallback_mode == "never" else None
    cause = missing_part(chosen.encoder)
    if not cause and index and _Name.read(index).model == _NO_MODEL and entries(catalogue):
        cause = "The catalogue could not be encoded; `encoder_failed` in the log gives the cause."
    how = "only by overrides" if chosen.fallback_mode == "never" else "without the model"
    return cause and f"matching.semantic is true, but text will be matched {how}. {cause}"


def _reaches(guesses: list[Guess], threshold: float) -> bool:
    return bool(guesses) and guesses[0].confidence >= threshold


def _read(catalogue: Catalogue) -> tuple[list[Entry], str]:
    skills = entries(catalogue)
    return skills, fingerprint(skills)


def _build(skills: list[Entry], embedded: "tuple[Space, Array] | None" = None) -> "Index":
    from intentmesh_core.matching.learned.index import Index, Rows

    return Index.build(Rows.of(skills), embedded)


def _assemble(
    catalogue: Catalogue, name: str, skills: list[Entry], index: "Index | None", good_until: float
) -> _Loaded:
    """Without a stored index, one is built in memory: routing must outlast the store."""
    learned = None
    if skills:
        from intentmesh_core.matching.learned.matcher import Learned

        learned = Learned(skills, index or _build(skills))
    position = {skill.id: at for at, skill in enumerate(skills)}
    rules = Rules(skills, catalogue.matching, catalogue.learned)
    return _Loaded(catalogue, name, rules, position, learned, good_until)
