"""Server-sent events are read as they arrive, however the network cuts them."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentmesh.net.exchange import HttpFailure
from intentmesh.net.sse import EVENT_LINES, read_events
from intentmesh_core.model import limits

STREAM = (
    "\ufeffevent: delta\nid: 7\ndata: naïve 🙂\n\n: keep-alive\n\n"
    "data:a\ndata:  b\u2028c\n\ndata:\n\n"
)
EVENTS = [("delta", "naïve 🙂", "7"), ("message", "a\n b\u2028c", "7"), ("message", "", "7")]


async def read(raw, size=65_536):
    async def chunks():
        for start in range(0, len(raw), size):
            yield raw[start : start + size]

    return [event async for event in read_events(chunks())]


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_chunks_and_line_endings_do_not_change_the_events(newline, size):
    assert await read(STREAM.replace("\n", newline).encode(), size) == EVENTS


LINE = st.tuples(st.sampled_from(["data"] * 6 + ["", "x"]), st.text("a :é🙂\u2028", max_size=4))


@given(
    st.lists(st.lists(LINE, max_size=30), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 200),
)
def test_any_events_are_read_back_as_they_were_written(events, newline, size):
    text = "".join("".join(f"{n}: {value}\n" for n, value in lines) + "\n" for lines in events)
    data = [[value for name, value in lines if name == "data"] for lines in events]
    found = asyncio.run(read(text.replace("\n", newline).encode(), size))
    assert [event.data for event in found] == ["\n".join(lines) for lines in data if lines]


PIECES = [b"data", b"id", b"retry", b"event", b":", b" ", b"\n", b"\r", b"\0", b"\xff", b"\xc3\xa9"]


@given(st.lists(st.sampled_from(PIECES), max_size=60).map(b"".join), st.integers(1, 9))
def test_any_bytes_give_the_same_events_or_a_failure_however_they_are_cut(raw, size):
    def outcome(size):
        try:
            return asyncio.run(read(raw, size))
        except HttpFailure:
            return None

    assert outcome(size) == outcome(1000)


async def test_an_event_is_read_before_the_next_chunk_comes_and_before_a_bad_one_fails():
    async def chunks():
        yield b"data: a\r\n\r"
        assert seen == ["a"]
        yield b"\ndata: b\n\ndata: \xff\n\n"

    seen = []
    with pytest.raises(HttpFailure, match="UTF-8"):
        async for event in read_events(chunks()):
            seen.append(event.data)
    assert seen == ["a", "b"]


@pytest.mark.parametrize(
    "event",
    [
        "data: a\n\n",
        "event: x\ndata:  é \n\n",
        "data: \n\n",
        "data: a\rdata: b\n\n",
        "event: x\n\n",
    ],
)
async def test_an_event_that_comes_alone_is_read_as_one_that_comes_in_pieces(event):
    raw = f"id: 7\ndata:\n\n{event}".encode()

    async def chunks():
        yield raw.removesuffix(event.encode())
        yield event.encode()

    assert [each async for each in read_events(chunks())] == await read(raw, 1)


async def test_the_last_event_needs_no_empty_line():
    assert await read(b"data: a\n") == [("message", "a", None)]


async def test_the_limit_is_on_each_event_and_not_on_the_stream():
    assert len(await read((b"data: " + b"x" * limits.MIB + b"\n\n") * 7)) == 7


@pytest.mark.parametrize(
    ("raw", "outcome", "cause"),
    [
        (b"data: a\n\ndata: ha", "lost", "middle of an event"),
        (b"data: \xff\n\n", "malformed", "UTF-8"),
        (b"data: " + b"x" * 6 * limits.MIB, "too_large", "5 MiB"),
        (b"data: " + b"x" * (limits.REPLY_BYTES + 1) + b"\n\n", "too_large", "5 MiB"),
        (b"data: x\n" * (EVENT_LINES + 1), "too_large", "10,000 lines"),
    ],
    ids=["cut", "bytes", "endless line", "just over", "lines"],
)
async def test_a_bad_stream_names_its_cause(raw, outcome, cause):
    with pytest.raises(HttpFailure, match=cause) as caught:
        await read(raw)
    assert caught.value.outcome == outcome
