"""Reads a streamed completion: passes each piece on, and puts the whole together."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from intentmesh.net.exchange import HttpFailure, reply_too_large
from intentmesh.net.sse import ServerEvent
from intentmesh.ports.transport import Observer
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh.protocols.peer_response import error_text, read_reply_json, scrub
from intentmesh.protocols.peer_stream import PeerStream
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import write_json
from intentmesh_core.text.chat import Json, objects_in, whole_number

DRAIN_S = 0.05  # the wait for the body's end after [DONE], without which the connection is closed
# Fields that a server may repeat in each chunk. Every other string is continued by the next.
_GIVEN_ONCE = frozenset(("role", "id", "type", "name"))
_PLAIN = frozenset(("content", "role"))
_OF_A_CHUNK = ("choices", "object", "obfuscation")


class CompletionStream:
    """One attempt's stream. `completion` is what has come so far, also after a failure."""

    def __init__(self, stream: PeerStream, observer: Observer, *, wants_fragments: bool) -> None:
        self._stream, self._observer, self._wants_fragments = stream, observer, wants_fragments
        self._output = PeerOutput(observer, stream.credentials)
        self._texts: list[str] = []  # the first choice's content
        self._fields: Json = {}
        self._choices: dict[int, Json] = {}  # as `_merge` builds them
        self._has_begun = False  # a chunk has given the fields that later ones only repeat
        self._field_bytes: dict[str, int] = {}
        self._other_bytes = 0  # of all that is kept beside the text
        # Fragments that wait while their text may end in the start of a credential.
        self._held: list[Json] = []
        self._held_text = ""

    async def read(self) -> None:
        """Read to the end. Raises `HttpFailure` if the stream breaks, or reports an error."""
        if await self._stream.feed_events(self._take):
            await _drain(self._stream)
        elif not (self._choices and all(c.get("finish_reason") for c in self._choices.values())):
            raise HttpFailure("lost", "The stream ended before the completion did.")
        self._release_fragments()
        self._output.finish()

    def _take(self, events: Iterable[ServerEvent]) -> bool:
        """Returns whether the stream is done. Text that arrives together is passed on as one."""
        texts: list[str] = []
        try:
            for name, data, _ in events:
                if self._has_begun and (text := _only_text(data)):
                    texts.append(text)
                elif data.startswith("[DONE]"):
                    return True
                elif data.strip() and name in ("message", "error"):
                    before, texts = texts, []
                    self._add_text("".join(before))
                    self._add_chunk(read_reply_json(data, "A chunk"), name == "error")
                    self._has_begun = bool(self._fields.get("id") or self._choices)
        finally:
            self._add_text("".join(texts))
        return False

    @property
    def completion(self) -> Json:
        choices = []
        for index, merged in sorted(self._choices.items()):
            choice = _joined(merged)
            message = {"role": "assistant", "content": None} | choice.pop("delta", {})
            if index == 0 and self._texts:
                message["content"] = "".join(self._texts)
            for tool_call in objects_in(message.get("tool_calls")):
                tool_call.pop("index", None)
            choices.append({"finish_reason": "stop", **choice, "index": index, "message": message})
        return {**self._fields, "object": "chat.completion", "choices": choices}

    def _add_text(self, text: str) -> None:
        if not text:
            return
        if self._held:
            self._release_fragments()
        self._texts.append(text)
        self._output.delta(text)

    def _add_chunk(self, chunk: Any, is_error: bool) -> None:
        if not isinstance(chunk, dict):
            raise HttpFailure("malformed", "A chunk of the stream is not a JSON object.")
        if is_error or chunk.get("error"):
            cause = error_text(chunk) or "It reported an error."
            raise HttpFailure("failed", scrub(cause, self._stream.credentials))
        for name, value in chunk.items():
            if value and name not in _OF_A_CHUNK and value != self._fields.get(name):
                self._fields[name], size = value, len(write_json([name, value]))
                self._count(size - self._field_bytes.get(name, 0))
                self._field_bytes[name] = size
        for choice in objects_in(chunk.get("choices")):
            self._add_choice(choice)

    def _add_choice(self, choice: Json) -> None:
        index, delta = whole_number(choice.get("index")) or 0, choice.get("delta") or {}
        if not isinstance(delta, dict) or not isinstance(delta.get("content"), str | None):
            raise HttpFailure("malformed", "A chunk's `delta` does not hold text as `content`.")
        text = delta.pop("content", None) if index == 0 else None
        delta = {name: value for name, value in delta.items() if value and name != "role"}
        fragment: Json = {"index": index, "delta": delta}
        if choice.get("logprobs"):
            fragment["logprobs"] = choice["logprobs"]
        rest = {name: v for name, v in choice.items() if v and name not in fragment}
        merged = self._choices.setdefault(index, {})
        new_names = [name for name in delta if name not in merged.get("delta", ())]
        self._count(len(write_json([*new_names, *delta.values(), fragment.get("logprobs"), rest])))
        merged |= {name: value for name, value in rest.items() if name != "delta"}
        if delta or "logprobs" in fragment:
            _merge(merged, fragment)
            if self._wants_fragments:
                self._pass_on(fragment)
        self._add_text(text or "")

    def _count(self, size: int) -> None:
        self._other_bytes += size
        if self._other_bytes > limits.REPLY_BYTES:
            raise reply_too_large()

    def _pass_on(self, fragment: Json) -> None:
        """Pass on a fragment, unless it completes a credential. Joined, those can be redacted."""
        self._held.append(fragment)
        if self._output.has_secrets:
            text = self._held_text + "".join(_continued_strings(fragment["delta"]))
            if self._output.redact(text) != text:
                self._held = _as_one(self._held)
            self._held_text = self._output.unfinished_secret(self._output.redact(text))
        if not self._held_text:
            self._release_fragments()

    def _release_fragments(self) -> None:
        for fragment in self._held:
            self._observer.fragment(self._output.redact_json(fragment))
        self._held, self._held_text = [], ""


def _only_text(data: str) -> str | None:
    """The text of a chunk that holds nothing else. Nearly all do, so this is kept short."""
    try:
        chunk = from_json(data, cache_strings="keys")
        [choice] = chunk["choices"]
        delta = choice["delta"]
        text = delta["content"]
        if (
            type(text) is not str
            or choice.get("index")
            or choice.get("finish_reason")
            or choice.get("logprobs")
            or chunk.get("usage")
            or chunk.get("error")
            or (not _PLAIN.issuperset(delta) and any(delta[name] for name in delta.keys() - _PLAIN))
        ):
            return None
    except (ValueError, TypeError, KeyError):
        return None
    return text


async def _drain(stream: PeerStream) -> None:
    with suppress(TimeoutError, HttpFailure):
        async with asyncio.timeout(DRAIN_S):
            await stream.http.read()


class _Pieces(list[str]):
    """A string that is still growing."""


class _ToolCalls(dict[int, Json]):
    """Tool calls that are still growing, by their index."""


def _merge(whole: Json, piece: Json) -> None:
    """Add a fragment to what came before it: strings and lists go on, and objects are merged."""
    for name, value in piece.items():
        before = whole.get(name)
        if value is None or (name in _GIVEN_ONCE and before):
            continue
        if name == "tool_calls":
            calls = whole[name] = before if isinstance(before, _ToolCalls) else _ToolCalls()
            for call in objects_in(value):
                if (index := whole_number(call.get("index"))) is None:
                    # Some servers give no index. An id then starts the next call.
                    index = call["index"] = max(0, len(calls) - (not call.get("id")))
                _merge(calls.setdefault(index, {}), call)
        elif isinstance(value, str) and name not in _GIVEN_ONCE:
            whole[name] = before if isinstance(before, _Pieces) else _Pieces()
            whole[name].append(value)
        elif isinstance(value, dict):
            whole[name] = before if type(before) is dict else {}
            _merge(whole[name], value)
        elif isinstance(value, list):
            whole[name] = before if type(before) is list else []
            whole[name].extend(value)
        else:
            whole[name] = value


def _joined(value: Any) -> Any:
    """What `_merge` built, as plain JSON."""
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, _ToolCalls):
        return [_joined(call) for _, call in sorted(value.items())]
    if isinstance(value, dict):
        return {name: _joined(inner) for name, inner in value.items()}
    return value


def _as_one(fragments: list[Json]) -> list[Json]:
    """One fragment for each choice, in place of several."""
    merged: dict[int, Json] = {}
    for fragment in fragments:
        _merge(merged.setdefault(fragment["index"], {}), fragment)
    return [_joined(fragment) for fragment in merged.values()]


def _continued_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from () if name in _GIVEN_ONCE else _continued_strings(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _continued_strings(inner)
