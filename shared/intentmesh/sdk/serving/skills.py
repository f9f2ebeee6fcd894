"""A function as a skill: how a request becomes its arguments, and the ways it can end."""

import asyncio
import contextvars
import inspect
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import partial
from typing import Annotated, Any, Self, get_args, get_type_hints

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
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.payloads.arguments import unpacked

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
        payload = unpacked(payload, self._fields)
        required = [name for name, field in self._fields.items() if field.is_required()]
        only = required[0] if len(required) == 1 else None
        if not isinstance(payload, dict | None):
            return {only: payload} if only else payload
        for_text = "text" if "text" in self._fields else only
        if text and for_text and self._fields[for_text].annotation in (str, str | None, Any):
            return {for_text: text} | (payload or {})
        return payload or {}

    @property
    def is_async(self) -> bool:
        """Whether it runs on the event loop, where it can be interrupted."""
        function = self._function
        return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

    async def run(self, arguments: dict[str, Any], context: Context) -> Any:
        if self.is_async:
            result = self._function(**arguments)
        else:
            run = contextvars.copy_context().run
            call = partial(run, _call, self._function, arguments, context)
            result = await asyncio.get_running_loop().run_in_executor(_THREADS, call)
        # Go by the result, because a plain decorator hides that its function is async.
        if inspect.isasyncgen(result):
            with _Output(context) as output:
                async with aclosing(result):
                    async for piece in result:
                        output.write(piece)
                        await asyncio.sleep(0)  # let it be sent, even if the skill never waits
            return output.text
        return await result if inspect.isawaitable(result) else result


class _Output:
    """The text that a generator yields. Each piece is sent on, and their join is the result."""

    def __init__(self, context: Context) -> None:
        self._context, self._text = context, io.StringIO(newline="")

    @property
    def text(self) -> str:
        return self._text.getvalue()

    def write(self, piece: object) -> None:
        """Take a piece, or raise to stop the generator."""
        if self._context.cancelled:
            raise SkillError("It was stopped, because the mesh no longer listens.")
        if not isinstance(piece, str):
            raise TypeError(f"A skill must yield strings, not {type(piece).__name__}.")
        self._text.write(piece)
        if self._text.tell() > limits.REPLY_BYTES:
            limit = f"{limits.REPLY_BYTES // limits.MIB} MiB"
            raise SkillError(f"Its output is larger than the limit of {limit}.")
        if piece and self._context.send_event:
            self._context.send_event("delta", {"text": piece})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, NotStarted) and self._text.tell():  # too late for another peer
            raise SkillError(str(error)) from error


def _call(function: Callable[..., Any], arguments: dict[str, Any], context: Context) -> Any:
    try:
        result = function(**arguments)
    except StopIteration as error:  # a future cannot carry it, and would never complete
        raise RuntimeError("The skill raised StopIteration.") from error
    if not inspect.isgeneratorfunction(inspect.unwrap(function)):
        return result
    with _Output(context) as output, closing(result):
        for piece in result:
            output.write(piece)
    return output.text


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
