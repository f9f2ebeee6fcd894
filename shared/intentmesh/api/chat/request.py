"""Checks a chat request, and makes an envelope of it. What the mesh does not read is left alone."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from intentmesh.api.chat.errors import BadField
from intentmesh.delegation.chat.retries import USUAL_TIMEOUT_S, Try
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.delivery.token_costs import OUTPUT_LIMITS
from intentmesh_core.model import limits
from intentmesh_core.model.errors import MeshError, invalid, too_large
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.text.chat import INSTRUCTION_ROLES, RESULT_ROLES, Json, text_of, whole_number

AUTO = "auto"
MESSAGES = 10_000
_ROLES = (*INSTRUCTION_ROLES, "user", "assistant", *RESULT_ROLES)
_OPTIONAL = {
    "stream": (bool, "true or false"),
    "stream_options": (dict, "an object"),
    "tools": (list, "an array"),
}
_NO_WORDS = "(an attachment)"  # is matched in place of a message that has no text


def checked_request(data: Any) -> Json:
    """Raises `MeshError`, which names the field."""
    if not isinstance(data, dict):
        raise invalid("bad_request", "The body must be a JSON object with `model` and `messages`.")
    if len(data) > limits.FIELDS:
        raise too_large(f"The body has more than the limit of {limits.FIELDS:,} fields.")
    if not (isinstance(data.get("model"), str) and data["model"]):
        raise BadField("model", f"must be {AUTO!r}, or a skill's id from /v1/models.")
    messages = data.get("messages")
    if not (isinstance(messages, list) and messages):
        raise BadField("messages", "must be an array with at least one message.")
    if len(messages) > MESSAGES:
        problem = f"has more than the limit of {MESSAGES:,} messages. Leave out the oldest."
        raise BadField("messages", problem, "too_large", 413)
    for at, message in enumerate(messages):
        _check_message(f"messages[{at}]", message)
    for name, (kind, wanted) in _OPTIONAL.items():
        if not (data.get(name) is None or isinstance(data[name], kind)):
            raise BadField(name, f"must be {wanted}.")
    for name in ("n", *OUTPUT_LIMITS):
        if not (data.get(name) is None or whole_number(data[name])):
            raise BadField(name, "must be a whole number, and at least 1.")
    return data


def _check_message(at: str, message: Any) -> None:
    if not isinstance(message, dict):
        raise BadField(at, "must be an object with `role` and `content`.")
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES:
        raise BadField(f"{at}.role", f"must be one of {', '.join(_ROLES)}.")
    if isinstance(content, list):
        for place, part in enumerate(content):
            if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
                raise BadField(f"{at}.content[{place}]", "must be an object with a `type`.")
            if part["type"] == "text" and not isinstance(part.get("text"), str):
                raise BadField(f"{at}.content[{place}].text", "must be a string.")
    elif not (isinstance(content, str) or (content is None and role in ("assistant", "function"))):
        raise BadField(f"{at}.content", "must be a string, or an array of parts.")


def last_user_message(chat: Json) -> Json:
    return next((one for one in reversed(chat["messages"]) if one["role"] == "user"), {})


def envelope_fields(chat: Json, catalogue: Catalogue, headers: Mapping[str, str]) -> Json:
    """The envelope that a checked request stands for, as JSON."""
    model, said = chat["model"], last_user_message(chat)
    if model != AUTO and model not in catalogue.offers:
        raise no_such_model()
    text = text_of(said)
    if model == AUTO and not text.strip():
        if not isinstance(said.get("content"), list):
            raise BadField("messages", f"needs a `user` message with text, for the model {AUTO!r}.")
        text = _NO_WORDS
    # A chat has no other way to collect an answer, so it waits for as long as the host allows.
    fields: Json = {"text": text[: limits.TEXT_CHARS], "wait_ms": limits.TIMEOUT_S * 1000}
    if model != AUTO:
        fields["intent"] = model
    if text.lstrip().startswith("{") and len(text) < limits.TEXT_CHARS:
        with suppress(MeshError):
            fields["payload"] = read_json(text)
    if token := headers.get("x-forwarded-token"):
        fields["auth"] = {"token": token}
    return fields


def no_such_model() -> BadField:
    problem = f"no skill has this id. Use {AUTO!r}, or one from /v1/models."
    return BadField("model", problem, "model_not_found", 404)


def try_in(headers: Mapping[str, str]) -> Try | None:
    """Which try this is, as the official clients say. None for a client that does not say."""
    retries = headers.get("x-stainless-retry-count", "")
    if not (retries.isascii() and retries.isdecimal() and len(retries) < 10):
        return None
    given = headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout")
    try:
        timeout_s = float(given or USUAL_TIMEOUT_S)
    except ValueError:  # a client with no time limit sends "None"
        timeout_s = math.inf
    return Try(int(retries), timeout_s if timeout_s > 0 else math.inf)
