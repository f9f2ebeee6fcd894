"""A sentence encoder run in this process by ONNX Runtime."""

import asyncio
import hashlib
from collections.abc import Sequence

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from intentmesh.encoders.base import EncoderFailure, as_matrix
from intentmesh.encoders.files import locate
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.learned.arrays import Array

TOKENS = 128
# The inputs that are the same for any one text with no padding. Not every model takes both.
_CONSTANTS = {
    "attention_mask": np.ones((1, TOKENS), np.int64),
    "token_type_ids": np.zeros((1, TOKENS), np.int64),
}
# A text is encoded on the event loop while its characters times the model's bytes stay below this.
# That takes about a millisecond, so the switch to a thread would be a large share of the time.
_INLINE_WORK_LIMIT = 2 * 10**9


class OnnxEncoder:
    batch_size = 64
    batches_at_once = 1  # use one core, because an index is built beside live traffic

    def __init__(self, settings: EncoderSettings, *, download: bool) -> None:
        self._pooling = settings.pooling
        files = locate(settings.model, settings.file, download=download)
        options = onnxruntime.SessionOptions()
        # One short text gains little from more threads, which spin between requests.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        try:
            with files.graph.open("rb") as graph:
                digest = hashlib.file_digest(graph, "sha256").hexdigest()
            self._tokenizer = Tokenizer.from_file(str(files.tokenizer)).compile()
            self._session = onnxruntime.InferenceSession(
                files.graph, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # neither library has a base class for its errors
            raise EncoderFailure(
                f"The model's files could not be loaded ({type(error).__name__}). Fetch them again."
            ) from error
        inputs = {entry.name for entry in self._session.get_inputs()}
        self._constants = {name: _CONSTANTS[name] for name in inputs & _CONSTANTS.keys()}
        self._output = [self._session.get_outputs()[0].name]
        self._size = files.graph.stat().st_size
        self._truncation = Truncation(TOKENS)
        self.identity = f"{digest} {settings.pooling}"

    async def encode(self, texts: Sequence[str], timeout_s: float) -> Array:
        if len(texts) == 1 and len(texts[0]) * self._size < _INLINE_WORK_LIMIT:
            return self.encode_now(texts)
        return await asyncio.to_thread(self.encode_now, texts)

    def encode_now(self, texts: Sequence[str]) -> Array:
        # Encode one text at a time, because padding slightly changes a quantised model's vectors.
        try:
            vectors = [self._encode(text) for text in texts]
        except Exception as error:
            raise EncoderFailure(
                f"The model failed to run ({type(error).__name__}). "
                "Check that matching.encoder names a sentence encoder.",
                outage=False,
            ) from error
        return as_matrix(vectors, len(texts))

    def _encode(self, text: str) -> Array:
        encoding = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        ids = np.array([encoding.ids], np.int64)
        size = ids.shape[1]
        feed = {name: values[:, :size] for name, values in self._constants.items()}
        output: Array = self._session.run(self._output, feed | {"input_ids": ids})[0][0]
        if output.ndim == 2:  # a vector for each token
            output = output[0] if self._pooling == "cls" else output.mean(axis=0)
        return output
