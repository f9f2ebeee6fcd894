"""From a request's text to a skill: runs the stages of matching, with the model if there is one."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from intentmesh.components.registry.index_names import NO_MODEL, IndexName
from intentmesh.components.registry.indexes import Indexes, Loaded
from intentmesh.encoders.base import EncoderFailure
from intentmesh.encoders.model import missing_part
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock, Secrets, Telemetry
from intentmesh.ports.storage import Blobs
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.corpus import skill_texts
from intentmesh_core.matching.request import query_texts
from intentmesh_core.matching.rules import Findings
from intentmesh_core.matching.verdict import Guess, Verdict, contends, decide, is_chosen
from intentmesh_core.model.answer import Match, Matched

SuccessRates = Callable[[Sequence[str]], Awaitable[Mapping[str, float]]]

_LONG_TEXT = 5_000
_KEPT_FROM_MODEL = "Text that is confidential or restricted is not sent to a hosted encoder."
_ONLY_OVERRIDES = (
    "matching.fallback_mode is `never` and there is no model, so text is matched only by "
    "overrides. Set matching.semantic to true, or change the mode."
)


class _Guessed(NamedTuple):
    """The learned matcher's guesses for one request."""

    guesses: list[Guess]
    lexical: list[Guess]  # by words alone, if those are clear enough to do without the model
    degraded: str | None = None  # why the model could not be used

    def at(self, threshold: float) -> list[Guess]:
        return self.lexical if is_chosen(self.lexical, threshold) else self.guesses or self.lexical


class Matcher:
    def __init__(
        self,
        blobs: Blobs,
        http: HttpClient,
        secrets: Secrets,
        telemetry: Telemetry,
        clock: Clock | None = None,
    ) -> None:
        self._telemetry = telemetry
        self.indexes = Indexes(blobs, http, secrets, telemetry, clock or Clock())

    async def prepare(
        self, catalogue: Catalogue, previous: str | None, *, whole: bool = False
    ) -> str:
        """Build and store the index, unless `previous` will do. Returns its name."""
        return await self.indexes.prepare(catalogue, previous, whole=whole)

    async def warm(self, catalogue: Catalogue, index: str) -> None:
        """Load the index and the model ahead of the first request."""
        await self.indexes.warm(catalogue, index)

    async def match(
        self,
        catalogue: Catalogue,
        index: str,
        text: str,
        *,
        allowed: Collection[str] | None,
        success_rates: SuccessRates,
        among: Collection[str] | None = None,
        is_sensitive: bool = False,
    ) -> Matched:
        """Find the skill for `text`. `success_rates` is called only for a tie.

        `allowed` is what policy lets the caller use: a text that is for another skill is refused.
        `among` is what the caller asks to choose from: other skills might as well not exist.
        A text that `is_sensitive` is never sent to a hosted model.
        """
        (verdict,), degraded = await self.verdicts(
            catalogue, index, text, allowed, [catalogue.matching.threshold], among, is_sensitive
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
        settings, loaded = catalogue.matching, await self.indexes.load(catalogue, index)
        findings = await _apply_rules(loaded, text, allowed, allowed)
        guessed = await self._guess(loaded, text, allowed, settings.threshold, limit)
        if guessed.degraded:
            self._telemetry.count("matching_degraded")
        verdict = decide(
            findings._replace(barred_override=None),
            guessed.at(settings.threshold),
            allowed=allowed,
            rules_decide=settings.fallback_mode != "never",
            threshold=settings.threshold,
            position=loaded.position,
        )
        return verdict.matches(None, limit)

    async def verdicts(
        self,
        catalogue: Catalogue,
        index: str,
        text: str,
        allowed: Collection[str] | None,
        thresholds: Sequence[float],
        among: Collection[str] | None = None,
        is_sensitive: bool = False,
    ) -> tuple[list[Verdict], str | None]:
        """The verdict at each threshold, and why the model could not be used, if so."""
        loaded, usable = await self.indexes.load(catalogue, index), among
        if allowed is not None:
            usable = {*allowed} if among is None else {*allowed} & {*among}
        findings = await _apply_rules(loaded, text, usable, among)
        guessed = await self._guess(
            loaded,
            text,
            among,
            max(thresholds),
            allowed=usable if allowed is not None else None,
            is_sensitive=is_sensitive,
        )
        verdicts = [
            decide(
                findings,
                guessed.at(threshold),
                allowed=usable,
                rules_decide=catalogue.matching.fallback_mode != "never",
                threshold=threshold,
                position=loaded.position,
            )
            for threshold in thresholds
        ]
        return verdicts, guessed.degraded

    async def _guess(
        self,
        loaded: Loaded,
        text: str,
        among: Collection[str] | None,
        threshold: float,
        count: int = 0,
        allowed: Collection[str] | None = None,
        is_sensitive: bool = False,
    ) -> _Guessed:
        """Run the learned matcher over `among`.

        If a skill in `allowed` fits about as well as any, only those in `allowed` are compared. A
        barred twin of a skill then takes none of its confidence.
        """
        settings, learned, texts = loaded.catalogue.matching, loaded.learned, query_texts(text)
        if not (learned and texts):
            return _Guessed([], [])
        queries, vectors = [learned.query(one, among) for one in texts], None
        lexical: list[Guess] = []
        degraded, may_fall_back = None, settings.fallback_mode != "never"
        if settings.uses_model and is_sensitive and settings.encoder.type != "onnx":
            degraded = _KEPT_FROM_MODEL
        elif settings.uses_model:
            try:
                model, width = await self.indexes.model_of(
                    settings.encoder, loaded.name, learned.index
                )
                # Only a local model is skipped for a clear lexical match. A hosted one may be
                # more accurate, and only a call shows that it is down.
                if may_fall_back and settings.encoder.type == "onnx" and not count:
                    lexical = learned.clear_lexical_guesses(queries)
                if not is_chosen(lexical, threshold):
                    vectors = await model.encode(texts, width)
            except EncoderFailure as failure:
                degraded = failure.message
        if vectors is None and (lexical or not may_fall_back):
            return _Guessed([], lexical, degraded)
        guesses = learned.guess(queries, vectors, count)
        if allowed is not None and contends(guesses, allowed):
            guesses = learned.guess([learned.query(one, allowed) for one in texts], vectors)
        return _Guessed(guesses, lexical, degraded)


async def _apply_rules(
    loaded: Loaded, text: str, allowed: Collection[str] | None, among: Collection[str] | None
) -> Findings:
    if len(text) > _LONG_TEXT:
        return await asyncio.to_thread(loaded.rules.apply, text, allowed, among)
    return loaded.rules.apply(text, allowed, among)


def model_warning(catalogue: Catalogue, index: str | None = None) -> str | None:
    """Why the model that the config needs cannot be used here. It loads and calls nothing.

    Given the index that `apply` built, it also knows of a download or an endpoint that failed.
    """
    settings = catalogue.matching
    if not settings.uses_model:
        return _ONLY_OVERRIDES if settings.fallback_mode == "never" else None
    cause = missing_part(settings.encoder)
    if not cause and index and IndexName.parse(index).model == NO_MODEL and skill_texts(catalogue):
        cause = "The catalogue could not be encoded; `encoder_failed` in the log gives the cause."
    how = "only by overrides" if settings.fallback_mode == "never" else "without the model"
    return cause and f"matching.semantic is true, but text will be matched {how}. {cause}"
