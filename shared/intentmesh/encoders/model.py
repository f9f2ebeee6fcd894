"""The configured embedding model: opened once, batched, and paused after an outage."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from intentmesh.encoders.base import NOT_INSTALLED, Encoder, EncoderFailure
from intentmesh.encoders.files import in_folder, locate
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock, Secrets, Telemetry
from intentmesh.ports.storage import Blobs
from intentmesh_core.catalogue.matching_settings import EncoderSettings

if TYPE_CHECKING:
    from intentmesh.encoders.checkpoint import Checkpoint
    from intentmesh_core.matching.learned.arrays import Array
    from intentmesh_core.matching.learned.embeddings import Calibration, Vectors

PAUSE_S = 10
_QUANTISED_AT_ONCE = 1024
_BATCH_TIMEOUT_S = 20.0
_RETRY_WAITS_S = (0.2, 1.0)  # before each further try of a batch


def missing_part(settings: EncoderSettings) -> str | None:
    """Why an ONNX model cannot run here, if the cause is one that no download would fix."""
    if settings.type != "onnx":
        return None
    local = in_folder(settings.model)
    needed = ["onnxruntime", "tokenizers", *([] if local else ["huggingface_hub"])]
    if not all(map(find_spec, needed)):
        return NOT_INSTALLED
    try:
        if local:
            locate(settings.model, settings.file, download=False)
    except EncoderFailure as failure:
        return failure.message
    return None


class Model:
    def __init__(
        self,
        settings: EncoderSettings,
        blobs: Blobs,
        http: HttpClient,
        secrets: Secrets,
        telemetry: Telemetry,
        clock: Clock,
    ) -> None:
        self._settings, self._timeout_s = settings, settings.timeout_ms / 1000
        self._http, self._secrets, self._telemetry, self._clock = http, secrets, telemetry, clock
        self._blobs = blobs
        self._encoder: Encoder | None = None
        self._tag = ""
        self._opening = asyncio.Lock()
        self._downloading = self._tried_download = False
        self._failure: EncoderFailure | None = None
        self._paused_until = 0.0

    @property
    def last_failure(self) -> str | None:
        return self._failure.message if self._failure else None

    async def tag(self, *, download: bool = False) -> str:
        """A short hash of the model and its settings. Vectors with one tag can be compared."""
        await self._open(download)
        return self._tag

    async def encode(self, texts: Sequence[str], width: int) -> "Array":
        """Encode a request's texts, to be compared with vectors of `width` numbers."""
        encoder = await self._open(download=False)
        with self._unless_paused():
            return await self._encode(encoder, texts, self._timeout_s, width)

    async def embed(
        self, texts: list[str], known: "Sequence[Vectors]"
    ) -> "tuple[Calibration, Array]":
        """Encode and quantise a catalogue's texts, reusing the vectors that are `known`.

        Those must all have one calibration.
        """
        from intentmesh.encoders.checkpoint import Checkpoint
        from intentmesh_core.matching.learned.embeddings import reuse

        reused = None
        if known:
            reused = known[0].calibration, *await asyncio.to_thread(reuse, known, texts)
            if not reused[2]:
                return reused[:2]
        encoder = await self._open(download=False)
        with self._unless_paused():
            is_hosted = self._settings.type != "onnx"
            checkpoint = await Checkpoint(self._blobs, self._tag).load() if is_hosted else None
            try:
                return await self._embed(encoder, texts, reused, checkpoint)
            except (EncoderFailure, asyncio.CancelledError):
                if checkpoint:
                    await checkpoint.save(self._clock.now())
                raise

    async def _embed(
        self,
        encoder: Encoder,
        texts: list[str],
        reused: "tuple[Calibration, Array, list[int]] | None",
        checkpoint: "Checkpoint | None",
    ) -> "tuple[Calibration, Array]":
        import numpy as np

        from intentmesh_core.matching.learned.embeddings import CALIBRATION_TEXTS, Calibration

        if reused:
            calibration, quantised, missing = reused
        else:
            # Learn the width from one text, with a request's timeout and no retry, so that an
            # endpoint that is down does not stall `apply`.
            first = await self._encode(encoder, CALIBRATION_TEXTS[:1], self._timeout_s, None)
            calibration = Calibration.measure(
                await self._in_batches(encoder, CALIBRATION_TEXTS, first.shape[1], checkpoint)
            )
            quantised = np.empty((len(texts), len(calibration.centre)), np.int8)
            missing = list(range(len(texts)))
        for at in range(0, len(missing), _QUANTISED_AT_ONCE):
            rows = missing[at : at + _QUANTISED_AT_ONCE]
            wanted = [texts[row] for row in rows]
            quantised[rows] = calibration.quantise(
                await self._in_batches(encoder, wanted, len(calibration.centre), checkpoint)
            )
        return calibration, quantised

    async def _in_batches(
        self, encoder: Encoder, texts: list[str], width: int, checkpoint: "Checkpoint | None"
    ) -> "Array":
        import numpy as np

        vectors = np.empty((len(texts), width), np.float32)
        missing = checkpoint.fill(vectors, texts) if checkpoint else list(range(len(texts)))
        size = encoder.batch_size
        batches = (missing[at : at + size] for at in range(0, len(missing), size))

        async def work() -> None:
            for rows in batches:
                batch = [texts[row] for row in rows]
                vectors[rows] = await self._encode_with_retries(encoder, batch, width)
                if checkpoint:
                    checkpoint.add(batch, vectors[rows])

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(encoder.batches_at_once):
                    group.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return vectors

    async def _encode_with_retries(self, encoder: Encoder, texts: list[str], width: int) -> "Array":
        timeout_s = min(_BATCH_TIMEOUT_S, len(texts) * self._timeout_s)
        for wait_s in _RETRY_WAITS_S:
            try:
                return await self._encode(encoder, texts, timeout_s, width)
            except EncoderFailure as failure:
                if not failure.outage:
                    raise
            await self._clock.sleep(wait_s)
        return await self._encode(encoder, texts, timeout_s, width)

    async def _encode(
        self, encoder: Encoder, texts: Sequence[str], timeout_s: float, width: int | None
    ) -> "Array":
        vectors = await encoder.encode([self._settings.prefix + text for text in texts], timeout_s)
        if width not in (None, vectors.shape[1]):
            raise EncoderFailure(
                f"The encoder now gives vectors of {vectors.shape[1]} numbers, not {width}. "
                "Put the new model's id in matching.encoder.model."
            )
        self._failure = None
        return vectors

    async def _open(self, download: bool) -> Encoder:
        if self._encoder:
            return self._encoder
        if self._downloading:
            raise EncoderFailure("The model is still being fetched.")
        async with self._opening:
            if self._encoder:
                return self._encoder
            # Try to download only once in a process, so that later changes never wait for the hub.
            self._downloading = download and not self._tried_download
            self._tried_download |= download
            if self._downloading:
                self._paused_until = 0.0
            try:
                with self._unless_paused():
                    self._encoder = await asyncio.to_thread(self._build, self._downloading)
            finally:
                self._downloading = False
            self._failure = None
            identity = f"{self._encoder.identity} {self._settings.prefix}"
            self._tag = hashlib.sha256(identity.encode()).hexdigest()[:12]
            return self._encoder

    def _build(self, download: bool) -> Encoder:
        if self._settings.type == "openai":
            from intentmesh.encoders.openai import OpenAiEncoder

            return OpenAiEncoder(self._settings, self._http, self._secrets)
        if self._settings.type == "bedrock":
            from intentmesh.encoders.bedrock import BedrockEncoder

            return BedrockEncoder(self._settings)
        try:
            from intentmesh.encoders.onnx import OnnxEncoder

            return OnnxEncoder(self._settings, download=download)
        except ImportError as error:
            raise EncoderFailure(NOT_INSTALLED) from error

    @contextmanager
    def _unless_paused(self) -> Iterator[None]:
        """Log any failure of the block. For `PAUSE_S` after an outage, fail without running it."""
        if self._failure and self._clock.now() < self._paused_until:
            raise EncoderFailure(self._failure.message)
        try:
            yield
        except EncoderFailure as failure:
            self._telemetry.log("encoder_failed", level="warning", cause=failure.message)
            self._failure = failure
            if failure.outage:
                self._paused_until = self._clock.now() + PAUSE_S
            raise
