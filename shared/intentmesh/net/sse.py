"""Reads server-sent events as they arrive, within the size limits."""

import codecs
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

from intentmesh.net.exchange import HttpFailure
from intentmesh_core.model import limits

EVENT_STREAM = "text/event-stream"
EVENT_LINES = 10_000  # the parser copies an event's data once for each of its lines
# The limit for the mesh's own events. A result grows when it is escaped as JSON.
ANSWER_BYTES = 8 * limits.REPLY_BYTES
_FIELD_BYTES = 128 * 1024  # room for an event's name, its id, and "data: " on each of its lines
_BEFORE_AND_AFTER_EMPTY_LINE = (b"\n\n", b"\n\r", b"\r\r")  # a line ends in LF, CR or both
_COLON = ord(":")  # starts a comment


class ServerEvent(NamedTuple):
    name: str  # "message" if the event names none
    data: str
    id: str | None  # the last id that the stream has given


async def read_events(
    chunks: AsyncIterator[bytes], event_bytes: int = limits.REPLY_BYTES
) -> AsyncIterator[ServerEvent]:
    """Yield each event. Raises `HttpFailure` for one that is too large, cut short or not UTF-8.

    The limits are on each event and not on the stream, so the reader must limit what it keeps.
    """
    # The library's public client makes its own requests and repeats them, so only its parser is
    # used. It is imported here because it loads urllib3, which a plain call does not need.
    from ld_eventsource.actions import Event
    from ld_eventsource.reader import _SSEReader

    # The parser is given whole events, as a list of lines. Its asynchronous twin would resume
    # several generators for each line, which is most of what a token costs.
    unfinished = bytearray()  # the start of an event whose empty line has not come yet
    last_id, mark, has_ended = None, codecs.BOM_UTF8, False
    while not has_ended:
        chunk = await anext(chunks, None)
        if chunk is None:
            has_ended = True
            if unfinished and not unfinished.endswith((b"\n", b"\r")):
                raise HttpFailure("lost", "The event stream ended in the middle of an event.")
            chunk = b"\n\n"  # some servers leave out the empty line after the last event
        if unfinished or not chunk.endswith(b"\n\n"):
            chunk = _take_whole_events(unfinished, chunk)
        if mark and chunk:
            chunk, mark = chunk.removeprefix(mark), b""
        for item in _SSEReader(_lines(chunk), last_id).events_and_comments():
            if type(item) is Event:
                data, last_id = item.data, item.last_event_id
                if len(data) > event_bytes:
                    raise _too_large(f"{event_bytes // limits.MIB} MiB")
                yield ServerEvent(item.event, data, last_id)
        if len(unfinished) > event_bytes + _FIELD_BYTES:
            raise _too_large(f"{event_bytes // limits.MIB} MiB")


def _take_whole_events(unfinished: bytearray, chunk: bytes) -> bytes:
    """Add the chunk, and take out all that comes before the end of the last empty line."""
    start = max(len(unfinished) - 1, 0)
    unfinished += chunk
    found = max(unfinished.rfind(pair, start) for pair in _BEFORE_AND_AFTER_EMPTY_LINE)
    if found < 0:
        return b""
    end = found + (3 if unfinished.startswith(b"\r\n", found + 1) else 2)
    whole = bytes(unfinished[:end])
    del unfinished[:end]
    return whole


def _lines(events: bytes) -> Iterator[str]:
    """Raises `HttpFailure` only on reaching a bad line, so that the events before it are read."""
    count = 0
    try:
        for line in events.splitlines():
            if not line:
                count = 0
            elif line[0] != _COLON and (count := count + 1) > EVENT_LINES:
                raise _too_large(f"{EVENT_LINES:,} lines")
            yield line.decode()
    except UnicodeDecodeError:
        raise HttpFailure("malformed", "The event stream is not text in UTF-8.") from None


def read_events_blocking(chunks: Iterable[bytes]) -> Iterator[ServerEvent]:
    """Yield the whole events of a mesh's stream, for code with no event loop."""
    from ld_eventsource.actions import Event
    from ld_eventsource.reader import _BufferedLineReader, _SSEReader

    for item in _SSEReader(_BufferedLineReader.lines_from(chunks)).events_and_comments():
        if isinstance(item, Event):
            yield ServerEvent(item.event, item.data, item.last_event_id)


def _too_large(limit: str) -> HttpFailure:
    return HttpFailure("too_large", f"An event in the reply is larger than the limit of {limit}.")
