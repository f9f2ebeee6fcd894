"""Reads server-sent events as they arrive, within the size limits."""

import codecs
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from intentmesh.net.exchange import HttpFailure
from intentmesh_core.model import limits

if TYPE_CHECKING:
    from ld_eventsource.actions import Event
    from ld_eventsource.reader import _SSEReader

EVENT_STREAM = "text/event-stream"
EVENT_LINES = 10_000
# The limit for the mesh's own events. A result grows when it is escaped as JSON.
ANSWER_BYTES = 8 * limits.REPLY_BYTES
_FIELD_BYTES = 128 * 1024  # room for an event's name, its id, and "data: " on each of its lines
_BEFORE_AND_AFTER_EMPTY_LINE = (b"\n\n", b"\n\r", b"\r\r")  # a line ends in LF, CR or both
_LINES_PASSED_SINGLY = 8
_COLON = ord(":")  # starts a comment
# A token nearly always arrives alone and in this form, which needs no parser.
_ONE_SIMPLE_EVENT = re.compile(rb"(?:event: (\w+)\n)?data: ([^\r\n]*)\n\n")


class ServerEvent(NamedTuple):
    name: str  # "message" if the event names none
    data: str
    id: str | None  # the last id that the stream has given


class EventParser:
    """Turns the pieces of one stream into events.

    It raises `HttpFailure` for an event that is too large, cut short or not UTF-8. The limits are
    on each event and not on the stream, so the reader must limit what it keeps.
    """

    def __init__(self, event_bytes: int = limits.REPLY_BYTES) -> None:
        self._event_bytes = event_bytes
        self._unfinished = bytearray()  # the start of an event whose empty line has not come yet
        self._last_id: str | None = None
        self._mark = codecs.BOM_UTF8  # which the stream may begin with

    def feed(self, chunk: bytes) -> Iterable[ServerEvent]:
        """The events that this piece completes. Take them all before the next piece is fed."""
        is_plain = not self._unfinished and len(chunk) <= self._event_bytes
        if is_plain and (found := _ONE_SIMPLE_EVENT.fullmatch(chunk)):
            self._mark, name, data = b"", found[1] or b"message", found[2]
            try:
                return (ServerEvent(name.decode(), data.decode(), self._last_id),)
            except UnicodeDecodeError:
                raise _not_text() from None
        return self._parse(chunk)

    def end(self) -> Iterable[ServerEvent]:
        """The last event, since some servers leave out the empty line after it."""
        if self._unfinished and not self._unfinished.endswith((b"\n", b"\r")):
            raise HttpFailure("lost", "The event stream ended in the middle of an event.")
        return self._parse(b"\n\n")

    def _parse(self, chunk: bytes) -> Iterator[ServerEvent]:
        if self._unfinished or not chunk.endswith(b"\n\n"):
            chunk = _take_whole_events(self._unfinished, chunk)
        if self._mark and chunk:
            chunk, self._mark = chunk.removeprefix(self._mark), b""
        for event in _events_in(_lines(chunk), self._last_id):
            self._last_id = event.id
            if len(event.data) > self._event_bytes:
                raise _too_large(f"{self._event_bytes // limits.MIB} MiB")
            yield event
        if len(self._unfinished) > self._event_bytes + _FIELD_BYTES:
            raise _too_large(f"{self._event_bytes // limits.MIB} MiB")


async def read_events(
    chunks: AsyncIterator[bytes], event_bytes: int = limits.REPLY_BYTES
) -> AsyncIterator[ServerEvent]:
    """Yield each event, or raise `HttpFailure` as `EventParser` does."""
    parser = EventParser(event_bytes)
    async for chunk in chunks:
        for event in parser.feed(chunk):
            yield event
    for event in parser.end():
        yield event


def _events_in(lines: Iterable[str], last_id: str | None = None) -> Iterator[ServerEvent]:
    event_type, reader = _library()
    for item in reader(lines, last_id).events_and_comments():
        if type(item) is event_type:
            yield ServerEvent(item.event, item.data, item.last_event_id)


@cache
def _library() -> tuple[type["Event"], type["_SSEReader"]]:
    # The library's public client makes its own requests and repeats them, so only its parser is
    # used. It is imported here because it loads urllib3, which a plain call does not need.
    from ld_eventsource.actions import Event
    from ld_eventsource.reader import _SSEReader

    return Event, _SSEReader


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
    """Raises `HttpFailure` only on reaching a bad line, so that the events before it are read.

    The later `data` lines of a long event are given as one, since the parser copies all the data
    so far for each line.
    """
    count = 0
    later_data: list[bytes] = []
    try:
        for line in events.splitlines():
            if not line:
                if later_data:
                    yield "data: " + b"\n".join(later_data).decode()
                    later_data.clear()
                count = 0
            elif line[0] != _COLON and (count := count + 1) > _LINES_PASSED_SINGLY:
                if count > EVENT_LINES:
                    raise _too_large(f"{EVENT_LINES:,} lines")
                name, _, value = line.partition(b":")
                if name == b"data":
                    later_data.append(value.removeprefix(b" "))
                    continue
            yield line.decode()
    except UnicodeDecodeError:
        raise _not_text() from None


def read_events_blocking(chunks: Iterable[bytes]) -> Iterator[ServerEvent]:
    """The whole events of a mesh's stream, for code with no event loop."""
    from ld_eventsource.reader import _BufferedLineReader

    return _events_in(_BufferedLineReader.lines_from(chunks))


def _not_text() -> HttpFailure:
    return HttpFailure("malformed", "The event stream is not text in UTF-8.")


def _too_large(limit: str) -> HttpFailure:
    return HttpFailure("too_large", f"An event in the reply is larger than the limit of {limit}.")
