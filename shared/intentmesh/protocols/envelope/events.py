"""Reads an envelope peer's event stream: `progress` and `delta` events, and then `answer`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from intentmesh.net.exchange import HttpFailure
from intentmesh.net.sse import ServerEvent
from intentmesh.ports.transport import Observer, Reply
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh.protocols.peer_response import read_reply_json
from intentmesh.protocols.peer_stream import PeerStream


async def read_stream(stream: PeerStream, observer: Observer) -> Reply:
    """Pass the events on and return the answer, or raise `HttpFailure`. Others are ignored."""
    output, has_output = PeerOutput(observer, stream.credentials), False
    answers: list[str] = []

    def take(events: Iterable[ServerEvent]) -> bool:
        """Returns whether the answer has come. Text that arrives together is passed on as one."""
        nonlocal has_output
        texts: list[str] = []
        try:
            for name, data, _ in events:
                if name == "delta":
                    texts.append(_text(read_reply_json(data, "A `delta` event")))
                    has_output = True
                elif name == "progress":
                    before, texts = texts, []
                    output.delta("".join(before))
                    output.progress(*_progress(read_reply_json(data, "A `progress` event")))
                elif name == "answer":
                    answers.append(data)
                    return True
        finally:
            output.delta("".join(texts))
        return False

    if not await stream.feed_events(take):
        raise HttpFailure("lost", "The event stream ended before its `answer` event.")
    answer = read_reply_json(answers[0], "The `answer` event", ["result"])
    reply = _answer(answer, stream.credentials)
    if reply.outcome == "rejected" and has_output:  # its output shows that it had started
        return replace(reply, outcome="error")
    if reply.outcome == "ok" and has_output:
        output.finish()
        return replace(reply, result=output.redact_json(reply.result))
    return reply


def _text(data: Any) -> str:
    if not (isinstance(data, dict) and isinstance(text := data.get("text"), str)):
        raise HttpFailure("malformed", "A `delta` event must be an object with a string `text`.")
    return text


def _progress(data: Any) -> tuple[str | None, float | None]:
    if isinstance(data, dict):
        message, fraction = data.get("message"), data.get("fraction")
        if isinstance(message, str | None) and isinstance(fraction, int | float | None):
            return message, fraction if fraction is None else float(min(max(fraction, 0), 1))
    raise HttpFailure(
        "malformed",
        "A `progress` event must be an object, whose `message` is a string and whose `fraction` "
        "is a number.",
    )


def _answer(data: Any, credentials: tuple[str, ...]) -> Reply:
    reply = read_envelope_reply(data, credentials)
    # A stream's HTTP status is sent before the work ends, so the event says who is at fault.
    if reply.outcome == "error" and data.get("http") == 500:
        return replace(reply, outcome="failed")
    return reply
