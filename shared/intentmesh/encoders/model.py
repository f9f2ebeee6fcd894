"""The configured model as the matcher uses it: opened once, and left alone while it is down."""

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
from intentmesh_core.catalogue import matching_settings

if TYPE_CHECKING:
    from intentmesh_core.matching.learned.arrays import Array
    from intentmesh_core.matching.learned.embeddings import Meaning, Space

PAUSE_S = 10
_PACKED_AT_ONCE = 1024
_BATCH_TIMEOUT_S = 20.0
_BATCH_WAITS_S = (0.2, 1.0)  # before each further try of a batch


def missing_part(chosen: matching_settings.Encoder) -> str | None:
    """What an ONNX model lacks that no download would bring."""
    if chosen.type != "onnx":
        return None
    local = in_folder(chosen.model)
    needed = ["onnxruntime", "tokenizers", *([] if local else ["huggingface_hub"])]
    if not all(map(find_spec, needed)):
        return NOT_INSTALLED
    try:
        if local:
            locate(chosen.model, chosen.file, download=False)
    except EncoderFailure as failure:
        return failure.message
    return None


class Model:
    def __init__(
        self,
        chosen: matching_settings.Encoder,
        http: HttpClient,
        secrets: Secrets,
        telemetry: Telemetry,
        clock: Clock,
    ) -> None:
        self._chosen, self._timeout_s = chosen, chosen.timeout_ms / 1000
        self._http, self._secrets, self._telemetry, self._clock = http, secrets, telemetry, clock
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
        """A short name for the vectors that it makes."""
        await self._open(download)
        return self._tag

    async def encode(self, texts: Sequence[str], width: int) -> "Array":
        """A request's texts, to be compared with vectors of `width` numbers."""
        encoder = await self._open(download=False)
        with self._unless_paused():
            return await self._encode(encoder, texts, self._timeout_s, width)

    async def embed(self, texts: list[str], known: "Meaning | None") -> "tuple[Space, Array]":
        """A catalogue's texts, packed. Only those that `known` lacks are encoded."""
        import numpy as np

        from intentmesh_core.matching.learned.embeddings import SURVEY, Space

        encoder = await self._open(download=False)
        with self._unless_paused():
            if known:
                space = known.space
                packed, missing = await asyncio.to_thread(known.reuse, texts)
            else:
                space = Space.survey(await self._in_batches(encoder, SURVEY, None))
                packed = np.empty((len(texts), len(space.centre)), np.int8)
                missing = list(range(len(texts)))
            for at in range(0, len(missing), _PACKED_AT_ONCE):
                rows = missing[at : at + _PACKED_AT_ONCE]
                wanted = [texts[row] for row in rows]
                packed[rows] = space.pack(
                    await self._in_batches(encoder, wanted, len(space.centre))
                )
        return space, packed

    async def _in_batches(self, encoder: Encoder, texts: list[str], width: int | None) -> "Array":
        import numpy as np

        if width is None:
            # Once, and with a request's patience: an endpoint that is down must not stall `apply`.
            width = (await self._encode(encoder, texts[:1], self._timeout_s, None)).shape[1]
        vectors = np.empty((len(texts), width), np.float32)
        size = encoder.batch_size
        batches = (slice(at, at + size) for at in range(0, len(texts), size))

        async def work() -> None:
            for batch in batches:
                vectors[batch] = await self._patiently(encoder, texts[batch], width)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(encoder.batches_at_once):
                    group.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return vectors

    async def _patiently(self, encoder: Encoder, texts: list[str], width: int) -> "Array":
        timeout_s = min(_BATCH_TIMEOUT_S, len(texts) * self._timeout_s)
        for wait_s in _BATCH_WAITS_S:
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
        vectors = await encoder.encode([self._chosen.prefix + text for text in texts], timeout_s)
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
            # One try a process, at start or `apply`: a registration must not wait for the hub.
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
            identity = f"{self._encoder.identity} {self._chosen.prefix}"
            self._tag = hashlib.sha256(identity.encode()).hexdigest()[:12]
            return self._encoder

    def _build(self, download: bool) -> Encoder:
        if self._chosen.type == "openai":
            from intentmesh.encoders.openai import OpenAiEncoder

            return OpenAiEncoder(self._chosen, self._http, self._secrets)
        if self._chosen.type == "bedrock":
            from intentmesh.encoders.bedrock import BedrockEncoder

            return BedrockEncoder(self._chosen)
        try:
            from intentmesh.encoders.onnx import OnnxEncoder

            return OnnxEncoder(self._chosen, download=download)
        except ImportError as error:
            raise EncoderFailure(NOT_INSTALLED) from error

    @contextmanager
    def _unless_paused(self) -> Iterator[None]:
        """Logs a failure within it. After an outage it fails at once, for `PAUSE_S`."""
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
