"""Whether confidences mean what they say: of the matches at 0.8, 80% should be right."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from pydantic import BaseModel

_BANDS = 10


class Band(BaseModel, defer_build=True):
    """The matches whose confidence is from `low` up to `high`."""

    low: float
    high: float
    cases: int
    confidence: float  # their mean
    right: float  # the share of them


def bands(matches: Iterable[tuple[float, bool]]) -> list[Band]:
    """Sort matches, each a confidence and whether it was right, into bands of equal width."""
    by_band = defaultdict(list)
    for confidence, right in matches:
        by_band[min(int(confidence * _BANDS), _BANDS - 1)].append((confidence, right))
    return [
        Band(
            low=band / _BANDS,
            high=(band + 1) / _BANDS,
            cases=len(own),
            confidence=fmean(confidence for confidence, _ in own),
            right=fmean(right for _, right in own),
        )
        for band, own in sorted(by_band.items())
    ]


def calibration_error(by_band: Sequence[Band]) -> float | None:
    """The expected calibration error: the mean gap between confidence and the share right."""
    gaps = [abs(band.confidence - band.right) for band in by_band]
    return fmean(gaps, [band.cases for band in by_band]) if by_band else None
