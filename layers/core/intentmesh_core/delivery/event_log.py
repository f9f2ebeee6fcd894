"""The events of one running delegation, kept so that any number of readers can go on from any id.

An event's id holds how many bytes of output came before its end, times `IDS_PER_BYTE`. Events
other than deltas add a count of their own. An id therefore tells any instance exactly how much text
its reader has, however the text was cut into pieces, and even if another instance produced it.

A key that is used again has a new text. The ids that readers get therefore also count its earlier
uses (`first_id`), so that an id from one use is never taken for a place in another's text.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import takewhile

from intentmesh_core.delivery.events import AttemptStarted, Delta, Event, Progress

IDS_PER_BYTE = 1_000_000
IDS_PER_USE = 10**7 * IDS_PER_BYTE  # room for more than the largest reply
_USES = 900  # counted before the ids start again, which keeps each exact as a double
NOTICES_KEPT = 1024  # `attempt` and `progress` events; a reader that is further behind misses some
# One read gives at most this much, which bounds a stored batch and what waits for a slow reader.
TEXT_BYTES_PER_READ = 32 * 1024
NOTICE_CHARS_PER_READ = 16 * 1024
_CHARS_OF_A_NOTICE = 100  # beside its message


class EventLog:
    """The text is kept once, joined. A reader needs only the id of the last event that it got."""

    def __init__(self, notices_before: int = 0) -> None:
        """`notices_before` keeps the ids above those that an earlier owner may have given out."""
        self._text = bytearray()
        self._notices: deque[Event] = deque(maxlen=NOTICES_KEPT)
        self._count = notices_before
        self.last_id = self._last_notice_id = 0

    @property
    def has_text(self) -> bool:
        return bool(self._text)

    @property
    def text(self) -> str:
        return self._text.decode()

    def add_text(self, utf8: bytes | bytearray) -> None:
        if utf8:
            self._text += utf8
            self.last_id = len(self._text) * IDS_PER_BYTE

    def add(self, notice: AttemptStarted | Progress) -> None:
        if self._count < IDS_PER_BYTE - 3:
            self._count += 2  # the id after any event is left free for an answer, such as a 202
            self.last_id = self._last_notice_id = len(self._text) * IDS_PER_BYTE + self._count
            self._notices.append(Event(self.last_id, notice))

    def after(self, id: int) -> list[Event]:
        """The next few events. Empty when the reader has them all."""
        if id >= self.last_id:
            return []
        start = id // IDS_PER_BYTE
        limit = self._character_start(start + TEXT_BYTES_PER_READ)
        if id >= self._last_notice_id:
            return self._delta(start, limit)
        events: list[Event] = []
        new = list(takewhile(lambda notice: notice.id > id, reversed(self._notices)))
        chars = 0
        for notice in reversed(new):
            position = notice.id // IDS_PER_BYTE
            if chars >= NOTICE_CHARS_PER_READ:
                return events
            chars += _CHARS_OF_A_NOTICE + len(getattr(notice.data, "message", None) or "")
            if position > limit:
                break
            events += [*self._delta(start, position), notice]
            start = position
        return events + self._delta(start, limit)

    def _delta(self, start: int, end: int) -> list[Event]:
        if end <= start:
            return []
        return [Event(end * IDS_PER_BYTE, Delta(self._text[start:end].decode(errors="ignore")))]

    def _character_start(self, position: int) -> int:
        """Move back to the first byte of a character, or to the end of the text."""
        if position >= len(self._text):
            return len(self._text)
        while self._text[position] & 0xC0 == 0x80:
            position -= 1
        return position


def first_id(earlier_uses: int) -> int:
    """What is added to each id of a delegation whose key has had this many uses before."""
    return earlier_uses % _USES * IDS_PER_USE


def unread(events: Iterable[Event], id: int) -> Iterator[Event]:
    """Those of `events` that come after `id`, without the text that the reader already has."""
    for event in events:
        if event.id <= id:
            continue
        data = event.data
        if isinstance(data, Delta):
            new_bytes = event.id // IDS_PER_BYTE - id // IDS_PER_BYTE
            data = Delta(data.text.encode()[-new_bytes:].decode(errors="ignore"))
        id = event.id
        yield Event(id, data)
