"""Dataclasses whose fields the type checker keeps from being assigned."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(field_specifiers=(field,), frozen_default=True)
def immutable(cls: type[T]) -> type[T]:
    """For objects that every call makes. `frozen=True` triples the time to make one."""
    return dataclass(slots=True)(cls)
