"""The envelope: its fields, its versions and what makes two requests the same."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    model_validator,
)
from pydantic.alias_generators import to_camel

from intentmesh_core.model import limits
from intentmesh_core.model.decimals import CANONICAL, RawJson, allow_raw_json, long_digits
from intentmesh_core.model.digests import digest_of_pieces, short_digest
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.validation import parse_model
from intentmesh_core.model.values import Classification, Usd, any_spelling

CURRENT_VERSION = "1.1"
# The extra field in which a chat client's whole request travels, and is stored with a job.
CHAT_REQUEST = "intentmesh.chat"

_VERSION = re.compile(r"1(?:\.([0-9]{1,6})(?:\.[0-9]+)?)?")


def _printable(value: str) -> str:
    if not value.isprintable():
        raise ValueError("must not hold line breaks or control characters")
    return value


def _not_a_duration(deadline: Any) -> Any:
    """Refuse a small number. It is meant as a duration, and would be read as a time in 1970."""
    if isinstance(deadline, int | float) and 0 < deadline < 10**9:
        raise ValueError("is a moment, such as 2030-01-01T00:00:30Z. For a length, use timeout_ms")
    return deadline


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Name = Annotated[str, Field(max_length=limits.ID_CHARS), AfterValidator(_printable)]
_Milliseconds = Annotated[int, Field(ge=1, le=limits.TIMEOUT_S * 1000)]
_Wait = Annotated[int, Field(ge=0, le=limits.TIMEOUT_S * 1000)]
SchemaType = Literal["json", "text", "xml", "binary"]
TokenType = Literal["bearer", "apikey", "mtls", "none"]


class WireModel(BaseModel):
    """Written in snake_case; camelCase is read too. Null, or an empty string, means absent."""

    model_config = ConfigDict(extra="allow", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = {}
        for key, value in data.items():
            name = _SNAKE.get(key, key)
            if value is None or (value == "" and name != "payload"):
                continue
            if name == key or data.get(name) is None:
                fields[name] = value
        return fields


class Auth(WireModel):
    auth_type: Annotated[TokenType, BeforeValidator(any_spelling(TokenType))] = "bearer"
    token: (
        Annotated[str, Field(max_length=limits.TOKEN_CHARS), AfterValidator(_printable)] | None
    ) = Field(default=None, repr=False)
    claims: dict[str, Any] = {}
    delegation_depth: int = Field(default=0, ge=0, le=10**6)
    root_request_id: Name | None = None
    # The agents that the request has come through, first to last. The mesh writes it.
    chain: list[Name] = Field(default=[], max_length=64)


_NO_AUTH = Auth.model_construct()


class ResponseSchema(WireModel):
    schema_type: Annotated[SchemaType, BeforeValidator(any_spelling(SchemaType))] = "json"
    json_schema: Any = None
    content_type: Name | None = None


class Envelope(WireModel):
    version: str = CURRENT_VERSION
    request_id: Name | None = None
    trace_id: Name | None = None
    idempotency_key: Name | None = None
    sender: Name | None = None
    recipient: Name | None = None
    intent: Name | None = None
    text: str | None = Field(default=None, max_length=limits.TEXT_CHARS)
    payload: Any = None
    reply_to: str | None = Field(default=None, max_length=2048)
    deadline: Annotated[AwareDatetime, BeforeValidator(_not_a_duration)] | None = None
    timeout_ms: Annotated[_Milliseconds, BeforeValidator(_not_a_boolean)] | None = None
    # How long the request waits before it is answered 202.
    wait_ms: Annotated[_Wait, BeforeValidator(_not_a_boolean)] | None = Field(
        default=None, exclude_if=lambda value: value is None
    )
    max_cost_usd: Usd | None = None
    candidates: list[Name] | None = Field(default=None, max_length=limits.CANDIDATES)
    follows: Name | None = None  # an earlier request_id, which this request is the next turn after
    # The caller's own name for a conversation.
    conversation_id: Name | None = Field(default=None, exclude_if=lambda value: value is None)
    retry_safe: StrictBool = False
    respond_async: StrictBool = False
    classification: Classification = "internal"
    auth: Auth = Field(default_factory=lambda: _NO_AUTH)  # a plain default is copied each time
    response_schema: ResponseSchema | None = None

    @model_validator(mode="after")
    def _has_intent_or_text(self) -> Self:
        is_turn = self.follows or self.conversation_id
        answers_with_data = is_turn and self.payload_to_write is not None
        if not (self.intent or (self.text and not self.text.isspace()) or answers_with_data):
            raise ValueError("give `intent` (a skill's id) or `text` (plain words)")
        return self

    @property
    def key(self) -> str | None:
        """The key under which a repeat of the request is recognised, if it has one."""
        return self.idempotency_key or self.request_id

    @property
    def payload_to_write(self) -> Any:
        """The payload for `write_json`. Unlike `payload`, this leaves `RawJson` unparsed."""
        return self.__dict__["payload"]

    @property
    def chat_request(self) -> dict[str, Any] | None:
        """A chat client's whole request. It holds other peers' turns, so is never sent as it is."""
        found = self.model_extra and self.model_extra.get(CHAT_REQUEST)
        return found if found and isinstance(found, dict) else None

    def without_chat_request(self) -> Self:
        if not self.chat_request:
            return self
        copy = self.model_copy()
        (copy.model_extra or {}).pop(CHAT_REQUEST)
        return copy

    def fingerprint(self) -> str:
        """A digest of what was asked. Ids, deadlines, tokens and waiting do not change it."""
        schema, payload = self.response_schema, self.payload_to_write
        canonical = payload.canonical if type(payload) is RawJson else None
        asked = [
            self.intent,
            self.text,
            None if canonical else self.payload,
            self.recipient,
            self.follows,
            self.candidates and sorted(set(self.candidates)),
            self.classification,
            schema and [schema.schema_type, schema.json_schema],
        ]
        if self.conversation_id and not self.follows:  # `follows` names its conversation too
            asked.append(self.conversation_id)
        if chat := self.chat_request:
            asked.append({name: chat[name] for name in chat.keys() - {"stream", "stream_options"}})
        if canonical:
            before, after = CANONICAL.encode(asked[:2])[:-1], CANONICAL.encode(asked[3:])[1:]
            pieces = [f"{before},".encode(), *canonical.pieces, f",{after}".encode()]
            return ".".join(filter(None, [digest_of_pieces(pieces), canonical.digits]))
        usual, digits = short_digest(CANONICAL.encode(asked).encode()), long_digits(self.payload)
        return f"{usual}.{short_digest(digits.encode())}" if digits else usual


allow_raw_json(Envelope, "payload")


def rounded(fingerprint: str) -> str:
    """The part of a fingerprint that treats each number as a double."""
    return fingerprint.partition(".")[0]


_SNAKE = {
    to_camel(name): name
    for model in (Auth, ResponseSchema, Envelope)
    for name in model.model_fields
}


def decode_embedded(text: str, *, may_be_raw: bool = False) -> Any:
    """Version 1.0 carries JSON inside a string: an object or array is JSON, the rest is text."""
    if text.lstrip().startswith(("{", "[")):
        try:
            return read_json(text, unparsed=[""] if may_be_raw else ())
        except MeshError:
            return text
    return text


def _from_1_0(data: dict[str, Any]) -> dict[str, Any]:
    data = {key: value for key, value in data.items() if key not in ("isExpired", "timestamp")}
    if isinstance(payload := data.get("payload"), str):
        data["payload"] = decode_embedded(payload, may_be_raw=True) if payload else None
    return data | {"version": "1.1"}


_MIGRATIONS = {0: _from_1_0}  # by minor version; each gives the next


# Short forms of field names, which are too different to be caught as misspellings.
_SHORTENED = {
    "max_cost": "max_cost_usd",
    "maxcost": "max_cost_usd",
    "idempotency": "idempotency_key",
    "json_schema": "response_schema",
}


def refuse_near_misses(unknown: Iterable[str], fields: Collection[str], where: str = "") -> None:
    for name in islice(unknown, 64):
        plain = name[:64].lower()
        if near := get_close_matches(_SHORTENED.get(plain, plain), fields, n=1, cutoff=0.85):
            message = f"{where}{name[:64]}: unknown field. Did you mean `{near[0]}`?"
            raise invalid("bad_envelope", message)


def _refuse_misspellings(envelope: Envelope) -> None:
    """Refuse an unknown field that is close to a known one, as its guard would not apply."""
    if envelope.model_extra:
        refuse_near_misses(envelope.model_extra, Envelope.model_fields)
    if envelope.auth.model_extra:
        refuse_near_misses(envelope.auth.model_extra, Auth.model_fields, "auth.")
    for name in (envelope.response_schema and envelope.response_schema.model_extra) or ():
        if name.lower() != "version":
            raise invalid(
                "bad_envelope",
                f"response_schema.{name[:64]}: unknown field. Put the schema under `json_schema`, "
                'as in {"json_schema": {"type": "array"}}.',
            )


def parse_envelope(data: Any, *, default_version: str = CURRENT_VERSION) -> Envelope:
    """Check decoded JSON and migrate it to the current version, or raise `MeshError`."""
    if not isinstance(data, dict):
        raise invalid("bad_envelope", 'The body must be a JSON object, as in {"intent": "..."}.')
    version = data.get("version") or default_version
    found = _VERSION.fullmatch(str(version))
    if not found:
        raise invalid(
            "unsupported_version",
            f"version: {str(version)[:20]!r} is not supported. Send {CURRENT_VERSION!r}.",
        )
    minor = int(found[1] or 0)
    data = data | {"version": f"1.{minor}"}
    while minor in _MIGRATIONS:
        data, minor = _MIGRATIONS[minor](data), minor + 1
    envelope = parse_model(Envelope, data, code="bad_envelope")
    if minor == 1:
        _refuse_misspellings(envelope)
    schema = envelope.response_schema
    if schema and isinstance(schema.json_schema, str):  # as version 1.0 writes it
        decoded = read_json(schema.json_schema, "response_schema.json_schema")
        schema = schema.model_copy(update={"json_schema": decoded})
        return envelope.model_copy(update={"response_schema": schema})
    return envelope
