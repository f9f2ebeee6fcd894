"""Field types that the config, the envelope and the answer share."""

from collections.abc import Callable
from decimal import ROUND_CEILING, Decimal
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from intentmesh_core.model import limits

NANOS_PER_USD = 10**9
_NANO = Decimal(1) / NANOS_PER_USD


def _in_whole_nanos(usd: Decimal) -> Decimal:
    """Round up what is finer. Written out, an amount such as 1e-999999 has a million digits."""
    if not usd:
        return Decimal(0)
    rounded = usd.quantize(_NANO, ROUND_CEILING)
    return usd if usd.compare_total(rounded) > 0 else rounded


# Arithmetic is on Decimal or whole nano-dollars. JSON has no decimal type, so the wire gets a
# number, whose shortest form is exact to 15 digits.
Usd = Annotated[
    Decimal,
    Field(ge=0, le=limits.MONEY_USD, allow_inf_nan=False),
    AfterValidator(_in_whole_nanos),
    PlainSerializer(float, return_type=float, when_used="json"),
]
Unit = Annotated[float, Field(ge=0, le=1)]


def to_nanos(usd: Decimal) -> int:
    return int((usd * NANOS_PER_USD).to_integral_value(ROUND_CEILING))


def to_usd(nanos: int) -> Decimal:
    return Decimal(nanos) / NANOS_PER_USD


def dollars(nanos: int) -> str:
    return f"${to_usd(nanos):f}"


def _squash(name: str) -> str:
    return name.casefold().replace("-", "").replace("_", "").replace(" ", "")


def any_spelling(choices: object) -> Callable[[object], object]:
    """Read a Literal's values in any letter case, with or without their separators."""
    names = {_squash(name): name for name in get_args(choices)}
    return lambda value: names.get(_squash(value), value) if isinstance(value, str) else value


TrustLevel = Literal[
    "verified", "trusted", "provisionally-trusted", "unverified", "suspicious", "denied"
]
Trust = Annotated[TrustLevel, BeforeValidator(any_spelling(TrustLevel))]
TRUST_SCORE: dict[TrustLevel, float] = {
    "verified": 1.0,
    "trusted": 0.9,
    "provisionally-trusted": 0.7,
    "unverified": 0.5,
    "suspicious": 0.2,
    "denied": 0.0,
}

DataClass = Literal["public", "internal", "confidential", "restricted"]
Classification = Annotated[DataClass, BeforeValidator(any_spelling(DataClass))]
CLASS_RANK: dict[DataClass, int] = {name: rank for rank, name in enumerate(get_args(DataClass))}

EffectName = Literal["read", "write", "destructive"]
Effect = Annotated[EffectName, BeforeValidator(any_spelling(EffectName))]
EFFECT_RANK: dict[EffectName, int] = {name: rank for rank, name in enumerate(get_args(EffectName))}
