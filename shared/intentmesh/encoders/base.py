"""The interface that every encoder implements, and its error."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from intentmesh_core.matching.learned.arrays import Array


NOT_INSTALLED = "The model needs the `semantic` extra, or on Lambda the model layer. Install it."


class EncoderFailure(Exception):
    """An encoder failed. Callers see the message: a cause and a fix, with no address or secret."""

    def __init__(self, message: str, *, outage: bool = True) -> None:
        super().__init__(message)
        self.message = message
        # An outage pauses the encoder for everyone. A refusal of only these texts is no outage, so
        # that one caller cannot switch the encoder off.
        self.outage = outage


class Encoder(Protocol):
    identity: str  # equal for two encoders whose vectors can be compared
    batch_size: int
    batches_at_once: int

    async def encode(self, texts: Sequence[str], timeout_s: float) -> "Array":
        """One row for each text, or `EncoderFailure`."""


def as_matrix(vectors: Any, count: int) -> "Array":
    """Convert a model's reply to a matrix, or fail unless it is `count` vectors of one length."""
    import numpy as np

    try:
        with np.errstate(over="ignore"):
            matrix = np.array(vectors, np.float32)
    except (TypeError, ValueError, OverflowError):
        matrix = np.empty(0, np.float32)
    if matrix.ndim != 2 or len(matrix) != count or not matrix.size or not np.isfinite(matrix).all():
        raise EncoderFailure(
            "The encoder did not answer with one vector for each text. "
            "Check that matching.encoder.model is an embedding model."
        )
    return matrix
