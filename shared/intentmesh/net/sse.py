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
    from ld_eventsource.async_reader import _AsyncBufferedLineReader, _AsyncSSEReader

    size = lines = 0  # of the event that is being read

    async def checked_chunks() -> AsyncIterator[bytes]:
        nonlocal size
        chunk = b"\n"
        async for chunk in chunks:
            if size > event_bytes:
                raise _too_large(f"{event_bytes // limits.MIB} MiB")
            size += len(chunk)
            yield chunk
        if not chunk.endswith((b"\n", b"\r")):
            raise HttpFailure("lost", "The event stream ended in the middle of an event.")
        yield b"\r"  # some servers leave out the empty line after the last event

    async def checked_lines() -> AsyncIterator[str]:
        nonlocal size, lines
        mark = codecs.BOM_UTF8.decode()
        async for line in _AsyncBufferedLineReader.lines_from(checked_chunks()):
            if mark:
                line, mark = line.removeprefix(mark), ""
            if not line:
                size = lines = 0
            elif line[0] != ":" and (lines := lines + 1) > EVENT_LINES:
                raise _too_large(f"{EVENT_LINES:,} lines")
            yield line

    try:
        async for item in _AsyncSSEReader(checked_lines()).events_and_comments():
            if isinstance(item, Event):
                if len(item.data) > event_bytes:
                    raise _too_large(f"{event_bytes // limits.MIB} MiB")
                yield ServerEvent(item.event, item.data, item.last_event_id)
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
