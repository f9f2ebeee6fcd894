"""The result of one of `intentmesh doctor`'s checks."""

from typing import Literal

from pydantic import BaseModel, Field


class Finding(BaseModel, defer_build=True):
    level: Literal["ok", "warning", "problem"]
    subject: str = Field(description="What was checked, such as `quota` or `peer billing`.")
    message: str = Field(description="What was seen and, unless all is well, what to do.")


def ok(subject: str, message: str) -> Finding:
    return Finding(level="ok", subject=subject, message=message)


def warning(subject: str, message: str) -> Finding:
    return Finding(level="warning", subject=subject, message=message)


def problem(subject: str, message: str) -> Finding:
    return Finding(level="problem", subject=subject, message=message)
