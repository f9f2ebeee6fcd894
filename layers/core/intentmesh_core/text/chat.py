"""Reading the messages of a Chat Completions request. Nothing here assumes that they are valid."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

INSTRUCTION_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")


def objects_in(value: Any) -> list[Json]:
    """The objects in a JSON array. Any other value has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    texts = (part.get("text") for part in objects_in(content) if part.get("type") == "text")
    return "\n".join(text for text in texts if isinstance(text, str))


def attachments_of(message: Json) -> list[Json]:
    """The parts that are not text: images, audio and files."""
    parts = objects_in(message.get("content"))
    return [part for part in parts if part.get("type") not in ("text", "refusal")]


def calls_a_tool(message: Json) -> bool:
    return bool(message.get("tool_calls") or message.get("function_call"))


def numbered_by_turn(messages: list[Json]) -> Iterator[tuple[int, Json]]:
    """Each message with the index of its turn, from 0. A turn ends with an `assistant` message."""
    turn = 0
    for message in messages:
        yield turn, message
        turn += message.get("role") == "assistant"


def whole_number(value: Any) -> int | None:
    """A count, such as of tokens. None for anything that cannot be one."""
    return value if type(value) is int and 0 <= value <= 10**9 else None
