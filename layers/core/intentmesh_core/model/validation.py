"""Validation errors as sentences that name the field and the fix, and never repeat a value."""

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from intentmesh_core.model import limits
from intentmesh_core.model.errors import invalid, too_large

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]

# As the context of a validation, this adds the checks that stored data is spared.
USER_INPUT = object()

FAULTS_SHOWN = 10
_FAULTS_LISTED = 50_000  # listing more would take seconds
_UNKNOWN_KEPT = 1_000
_DEEPEST_KEY = 5  # peers[0].skills[0].id

_A_NUMBER = "must be a plain number, as in 0.25, with no unit and no comma"
_A_MAPPING = "must be a mapping of keys to values"
_MESSAGES = {
    "missing": "is required. Add it",
    "list_type": "must be a list, as in [one, two]",
    "model_type": _A_MAPPING,
    "dict_type": _A_MAPPING,
    "string_type": "must be text. Put it in quotes",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number, with no unit and no comma",
    "float_parsing": _A_NUMBER,
    "decimal_parsing": _A_NUMBER,
    "decimal_type": _A_NUMBER,
    "string_too_short": "must not be empty",
    "string_too_long": "is longer than the limit of {max_length:,} characters",
    "too_long": "has more than the limit of {max_length:,} entries",
    "literal_error": "must be {expected}",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
}


class Fault(NamedTuple):
    at: Location
    message: str

    def __str__(self) -> str:
        stop = "" if self.message.endswith(("?", ".")) else "."
        return f"{field_name(self.at)}: {self.message}{stop}"


def shown_key(key: str) -> str:
    """A key that reads as words. Anything else may be a secret pasted in the wrong place."""
    wordlike = re.fullmatch(r"[$]?[A-Za-z]{1,16}([_ -][A-Za-z]{1,12}){0,3}(256|_?[0-9])?", key)
    return key if wordlike else "<key>"


def field_name(at: Location) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{shown_key(step)}" for step in at)
    return "".join(steps).removeprefix(".") or "the top level"


def nearest(word: str, choices: Sequence[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100].lower(), choices, 1, cutoff)), None)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def _fields_under(model: type[BaseModel]) -> Iterator[tuple[str, Any]]:
    """The name and annotation of each field, at any depth."""
    for name, field in model.model_fields.items():
        yield name, field.annotation
        for inner in _models_in(field.annotation):
            yield from _fields_under(inner)


def _unknown_key(model: type[BaseModel], at: Location) -> str:
    for step in at[:-1]:
        if isinstance(step, str) and step in model.model_fields:
            model = next(_models_in(model.model_fields[step].annotation), model)
    key, valid = str(at[-1]), list(model.model_fields)
    for name, field in model.model_fields.items():
        if any(key in inner.model_fields for inner in _models_in(field.annotation)):
            return f"is not a key at this level. Indent it under `{name}`"
    if close := nearest(key, valid):
        return f"is not a known key. Did you mean `{close}`?"
    return (
        f"is not a known key. The nearest is `{nearest(key, valid, cutoff=0)}`; "
        f"the keys here are {', '.join(valid)}"
    )


def _explain(model: type[BaseModel], error: ErrorDetails) -> Fault:
    at, context = error["loc"], error.get("ctx", {})
    if error["type"] == "extra_forbidden":
        return Fault(at, _unknown_key(model, at))
    if template := _MESSAGES.get(error["type"]):
        return Fault(at, template.format(**context))
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return Fault((*at, *context.get("at", ())), message)


def faults(model: type[BaseModel], error: ValidationError) -> list[Fault]:
    if error.error_count() > _FAULTS_LISTED:
        return [Fault((), f"has more than the limit of {_FAULTS_LISTED:,} errors. Check a part")]
    details = error.errors(include_input=False, include_url=False)
    return [_explain(model, detail) for detail in details[:FAULTS_SHOWN]]


@cache
def _keys_under(model: type[BaseModel]) -> tuple[set[str], set[str]]:
    """The names of its fields at any depth, and of those whose mappings may have any keys."""
    fields = list(_fields_under(model))
    return {name for name, _ in fields}, {name for name, kind in fields if get_origin(kind) is dict}


def without_nulls(model: type[BaseModel], data: Any) -> Any:
    """Null means absent. A misspelt key stays, so that it is still reported."""
    known, free = _keys_under(model)
    unknown = count()

    def is_kept(key: str, item: Any) -> bool:
        # One unknown key is enough to refuse it all, and each error costs a kilobyte.
        return item is not None if key in known else next(unknown) < _UNKNOWN_KEPT

    def strip(value: Any, room: int) -> Any:
        if room and type(value) is dict:
            kept = ((key, item) for key, item in value.items() if is_kept(key, item))
            return {key: item if key in free else strip(item, room - 1) for key, item in kept}
        if room and type(value) is list:
            return [strip(item, room - 1) for item in value]
        return value

    return strip(data, _DEEPEST_KEY)


def parse_model(model: type[M], data: Any, *, code: str = "bad_request") -> M:
    """Validate a request's body. The refusal names each field, and never repeats its value."""
    if type(data) is dict and len(data) > limits.FIELDS:
        raise too_large(f"body: has more than the limit of {limits.FIELDS:,} fields. Remove some.")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = error.errors(include_input=False, include_url=False)[:5]
        message = " ".join(
            f"{'.'.join(map(str, fault['loc']))[:100] or 'body'}: "
            f"{fault['msg'].removeprefix('Value error, ')}."
            for fault in faults
        )
        if any(fault["type"] in ("string_too_long", "too_long") for fault in faults):
            raise too_large(f"{message} That is the limit.") from None
        raise invalid(code, message) from None


def read_body(model: type[M], data: Any, *, code: str) -> M:
    """Validate part of a config that did not come from a file, or raise `MeshError`."""
    try:
        return model.model_validate(without_nulls(model, data), context=USER_INPUT)
    except ValidationError as error:
        message = " ".join(map(str, faults(model, error)))
        raise (
            too_large(message) if "the limit of" in message else invalid(code, message)
        ) from None
