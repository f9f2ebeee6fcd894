"""A reader gets the whole text once, wherever it stops and however the text was cut."""

from hypothesis import given
from hypothesis import strategies as st

from intentmesh_core.delivery import event_log
from intentmesh_core.delivery.event_log import EventLog, unread
from intentmesh_core.delivery.events import Delta, Progress

PIECES = st.lists(st.none() | st.text(max_size=5) | st.just("é🙂" * 9000), max_size=12)


def read_all(log, id):
    events = []
    while batch := log.after(id):
        events, id = events + batch, batch[-1].id
    return events


def text_of(events):
    return "".join(event.data.text for event in events if isinstance(event.data, Delta))


@given(PIECES, st.integers(0, 12))
def test_a_reader_goes_on_from_any_id_in_memory_or_in_the_store(pieces, stop):
    log, seen = EventLog(), []
    for number, piece in enumerate(pieces):
        log.add(Progress()) if piece is None else log.add_text(piece.encode())
        if number < stop:
            seen += read_all(log, seen[-1].id if seen else 0)
    last_id, stored = seen[-1].id if seen else 0, read_all(log, 0)
    for rest in (read_all(log, last_id), list(unread(stored + stored, last_id))):
        ids = [event.id for event in seen + rest]
        assert ids == sorted(set(ids))
        assert text_of(seen + rest) == "".join(filter(None, pieces))
        assert sum(event.name == "progress" for event in seen + rest) == pieces.count(None)


def test_a_flood_of_progress_is_kept_within_a_bound():
    log = EventLog()
    for number in range(5000):
        log.add(Progress(message=str(number)))
    events = read_all(log, 0)
    assert (len(events), events[-1].data.message) == (event_log.NOTICES_KEPT, "4999")
