"""A function as a skill: how a request becomes its arguments, and the ways it can end."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticInvalidForJsonSchema,
    TypeAdapter,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema

from intentmesh.sdk.context import Context
from intentmesh.sdk.results import as_type
from intentmesh_core.model.envelope import Envelope

# Synchronous skills run here. They mostly wait on I/O, so asyncio's own pool is too small.
_THREADS = ThreadPoolExecutor(256, thread_name_prefix="intentmesh-skill")


class SkillError(Exception):
    """The work failed. The caller sees this message, and the agent's health is not affected."""


class NotStarted(Exception):
    """The skill has done nothing, so the mesh may give the request to another peer."""


class Accepted:
    """Return this to answer now, and end the work later with `post_result`."""


class _UntitledSchema(GenerateJsonSchema):
    """Leaves out each field's title, which repeats its name, and defaults that are not JSON."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _is_model(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, BaseModel)


class SkillFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise TypeError(
                f"{function.__name__}: a skill's parameters are passed by name. For any payload, "
                "take one parameter named `payload`."
            )
        annotations = {p.name: hints.get(p.name, Any) for p in parameters}
        self._contexts = [
            n for n, kind in annotations.items() if Context in (kind, *get_args(kind))
        ]
        inputs = [p for p in parameters if p.name not in self._contexts]
        self._names = [p.name for p in inputs]
        self._takes_whole_payload = len(inputs) == 1 and (
            self._names == ["payload"] or _is_model(annotations[self._names[0]])
        )
        shape = (
            annotations[self._names[0]]
            if self._takes_whole_payload
            else _model_of(inputs, annotations)
        )
        self._adapter: TypeAdapter[Any] = TypeAdapter(shape)
        self._fields = {
            field.alias or name: field for name, field in getattr(shape, "model_fields", {}).items()
        }
        self._takes_object = _is_model(shape) and not shape.__pydantic_root_model__

    def input_schema(self) -> dict[str, Any] | None:
        """The JSON Schema of its payload. None if it takes any, or JSON Schema cannot say which."""
        if not self._names:
            return None
        try:
            schema = self._adapter.json_schema(schema_generator=_UntitledSchema)
        except PydanticInvalidForJsonSchema:
            return None
        schema.pop("title", None)
        return schema or None

    def arguments(self, context: Context) -> dict[str, Any]:
        """Raises `ValidationError` for a request that does not fit."""
        value = as_type(self._adapter, self._input(context.envelope))
        values = [value] if self._takes_whole_payload else [field for _, field in value]
        return dict(zip(self._names, values, strict=True)) | dict.fromkeys(self._contexts, context)

    def _input(self, envelope: Envelope) -> Any:
        payload, text = envelope.payload, envelope.text
        if not self._takes_object:
            return text if payload is None else payload
        required = [name for name, field in self._fields.items() if field.is_required()]
        only = required[0] if len(required) == 1 else None
        if not isinstance(payload, dict | None):
            return {only: payload} if only else payload
        for_text = "text" if "text" in self._fields else only
        if text and for_text and self._fields[for_text].annotation in (str, str | None, Any):
            return {for_text: text} | (payload or {})
        return payload or {}

    async def run(self, arguments: dict[str, Any]) -> Any:
        if inspect.iscoroutinefunction(self._function):
            return await self._function(**arguments)
        call = partial(contextvars.copy_context().run, _call, self._function, arguments)
        result = await asyncio.get_running_loop().run_in_executor(_THREADS, call)
        # A plain decorator around an async function hands back its coroutine.
        return await result if inspect.isawaitable(result) else result


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return function(**arguments)
    except StopIteration as error:  # a future cannot carry it, and would never complete
        raise RuntimeError("The skill raised StopIteration.") from error


def _model_of(parameters: list[inspect.Parameter], annotations: dict[str, Any]) -> type[BaseModel]:
    """Parameters are aliases here, so that names such as `schema` and `json` are free to use."""
    fields: dict[str, Any] = {
        f"field_{position}": (
            Annotated[annotations[p.name], Field(alias=p.name)],
            ... if p.default is p.empty else p.default,
        )
        for position, p in enumerate(parameters)
    }
    # Refuse unknown arguments. A misspelt one would otherwise run the skill with its default.
    config = ConfigDict(extra="forbid" if parameters else "ignore")
    return create_model("Arguments", __config__=config, **fields)
