"""A completion as a stream of chunks, in server-sent events."""

from pydantic_core import to_json

from intentmesh_core.model.decimals import write_json
from intentmesh_core.text.chat import Json, objects_in, text_of

DONE = b"data: [DONE]\n\n"
_END = b"}\n\n"


class Chunks:
    """Writes one reply's chunks. What they share is encoded once, so a token costs little."""

    def __init__(self, head: Json) -> None:
        shared = write_json({**head, "object": "chat.completion.chunk"})
        self._start = b'data: %b,"choices":' % shared[:-1]
        self._text_start = self._start + b'[{"index":0,"finish_reason":null,"delta":{"content":'
        self._begun: set[int] = set()
        self._has_fragments = False

    def opening(self) -> bytes:
        return self._choice({"index": 0, "delta": {"content": ""}})

    def text(self, text: str) -> bytes:
        return b"%b%b}}]}\n\n" % (self._text_start, to_json(text))

    def fragments(self, fragments: list[Json]) -> bytes:
        self._has_fragments = True
        return b"".join(map(self._choice, fragments))

    def rest_of(self, completion: Json, streamed: str, *, with_usage: bool) -> bytes:
        """Whatever has not gone out yet, which for a replay is everything, and then the end."""
        frames, choices = [], completion["choices"]
        if not self._has_fragments:
            fragments = [_as_fragment(index, choice) for index, choice in enumerate(choices)]
            frames.append(self.fragments([one for one in fragments if any(one.values())]))
        if text := text_of(choices[0]["message"])[len(streamed) :]:
            frames.append(self.text(text))
        for index, choice in enumerate(choices):
            others = {name: choice[name] for name in choice.keys() - {"message", "logprobs"}}
            ending = {"index": index, "finish_reason": choice.get("finish_reason") or "stop"}
            frames.append(self._choice({**others, **ending, "delta": {}}))
        if with_usage:
            frames.append(
                b'%b[],"usage":%b%b' % (self._start, write_json(completion["usage"]), _END)
            )
        return b"".join([*frames, DONE])

    def _choice(self, choice: Json) -> bytes:
        if choice["index"] not in self._begun:
            self._begun.add(choice["index"])
            choice = choice | {"delta": {"role": "assistant", **choice["delta"]}}
        return self._start + write_json([{"finish_reason": None, **choice}]) + _END


def _as_fragment(index: int, choice: Json) -> Json:
    """A whole choice as one fragment, without the first choice's text."""
    left_out = ("role", "content") if index == 0 else ("role",)
    delta = {name: v for name, v in choice["message"].items() if v and name not in left_out}
    if calls := objects_in(delta.get("tool_calls")):
        delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
    return {"index": index, "delta": delta, "logprobs": choice.get("logprobs")}
