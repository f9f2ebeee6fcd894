"""Streams: their events, their text, their silence and their readers."""

import asyncio
import json
import secrets
from contextlib import suppress
from itertools import chain, count, repeat

from benchmarks.limit_trials.rig import OK, STREAMING, Limit, Trial, event
from intentmesh.net.sse import EVENT_LINES
from intentmesh_core.model import limits

ROOM = limits.REPLY_BYTES - 2000
DONE = event({"status": "ok", "result": 1}, "answer")


def _a2a(**update):
    return event({"jsonrpc": "2.0", "id": 1, "result": {"taskId": "t", **update}})


def _artifact(text, id="a", append=True):
    parts = [{"kind": "text", "text": text}]
    return _a2a(artifact={"artifactId": id, "parts": parts}, append=append)


def _status(state, **fields):
    return _a2a(status={"state": state}, **fields)


def _chunk(delta, **fields):
    return event({"id": "c", "choices": [{"delta": delta}], **fields})


DELTA = {
    "envelope": lambda text: event({"text": text}, "delta"),
    "http": lambda text: b"data: %b\n\n" % text.encode(),
    "a2a": _artifact,
    "openai": lambda text: _chunk({"content": text}),
}
END = {
    "envelope": DONE,
    "http": b":\n\n",
    "a2a": _status("completed"),
    "openai": b"data: [DONE]\n\n",
}


def stream(says, script, protocols=STREAMING, **fields):
    """Each protocol's peer sends `script(protocol)`, and then ends its stream well."""

    async def run(rig):
        for protocol in protocols:
            rig.script = lambda: chain(script(protocol), [END[protocol]])  # noqa: B023
            if says not in (answer := await rig.delegate(protocol, text="a", **fields)):
                break
        return answer

    return Trial(says, run)


def _lines(number):
    return lambda _: [b"data: %b\n" % (b"x" * 500) * number + b"\n"]


def _text(batches):
    """Each batch has 1,000 events of 200 bytes of text."""
    return lambda protocol: (DELTA[protocol]("word " * 40) * 1000 for _ in batches)


def _rewrites(_):
    yield _artifact("x" * (ROOM // 2), "large")
    yield _status("working", metadata={"large": ["x"] * (ROOM // 20)})
    for number in range(3000):
        yield _artifact("y" * (1 + number // 100), "small", append=False)
        yield _status("working", metadata={"step": number})


def _fields(numbers, size):
    """A model's chunks, each with a new field beside its choices and a new one in its delta."""
    return lambda _: (_chunk({f"{n:0{size}}": 1}, **{f"f{n}": "x" * size}) for n in numbers)


def _only_fields(_):
    return (_chunk({}, **{f"f{n}": "x" * limits.MIB}) for n in count())


async def _start(rig, *pieces, released=None):
    """Start a stream that waits after its first event, and give its id."""
    id, rig.released = secrets.token_hex(8), released or asyncio.Event()
    rig.script = lambda: [DELTA["envelope"]("a"), None, *pieces]
    body = {"intent": "envelope", "request_id": id, "timeout_ms": 300_000}
    return id, await rig.open("POST /v1/delegate", json.dumps(body).encode())


async def _answer_at(reader):
    """Read a stream to the start of its answer, or a refusal to its message."""
    text = b""
    with suppress(ConnectionError):
        while b'"status":' not in text and (more := await reader.read(2**16)):
            text = text[-100:] + more
    return text[max(text.find(b'"status":'), 0) :][:1000].decode()


def _followers(number):
    async def run(rig):
        id, _ = await _start(rig, DELTA["envelope"]("x" * 100_000) * 10, DONE)
        opened = [await rig.open(f"GET /v1/delegations/{id}/events") for _ in range(number)]
        rig.released.set()
        return (await asyncio.gather(*(_answer_at(reader) for _, reader in opened)))[-1]

    return run


def _open_streams(number):
    """Each delegation has fifty readers, as a process may have only so many connections."""

    async def run(rig):
        rig.released, opened = asyncio.Event(), []
        while (left := number - len(opened)) > 0:
            id, first = await _start(rig, DONE, released=rig.released)
            batch = (rig.open(f"GET /v1/delegations/{id}/events") for _ in range(min(left - 1, 49)))
            opened += [first, *await asyncio.gather(*batch)]
        rig.released.set()
        answers = await asyncio.gather(*(_answer_at(reader) for _, reader in opened))
        return next((answer for answer in answers if OK not in answer), OK)

    return run


def _unread(number):
    """Readers ask for the largest answer, and take nothing. Then the first of them reads."""

    async def run(rig):
        id, (_, starter) = await _start(
            rig, event({"status": "ok", "result": "x" * ROOM}, "answer")
        )
        rig.released.set()
        await _answer_at(starter)
        opened = [await rig.open(f"GET /v1/delegations/{id}") for _ in range(number)]
        try:
            await opened[0][1].readexactly(ROOM)
        except (ConnectionError, asyncio.IncompleteReadError):
            return f"cut off, and again: {await rig.ask(f'/v1/delegations/{id}', method='GET')}"
        return "read whole"

    return run


GROUPS = {
    "A stream's events and text": [
        Limit(
            "An event's size",
            stream(OK, lambda protocol: [DELTA[protocol]("x" * ROOM)]),
            stream("limit of 5 MiB", lambda _: chain([b"data: "], repeat(b"x" * 65_536))),
        ),
        Limit(
            "An event's lines",
            stream(OK, _lines(EVENT_LINES), ["http"]),
            stream("10,000 lines", _lines(EVENT_LINES + 1), ["http"]),
        ),
        Limit(
            "A stream's text, in 26,000 events",
            stream(OK, _text(range(ROOM // 200_000))),
            stream("limit of 5 MiB", _text(count())),
            is_heavy=True,
        ),
        Limit(
            "Progress: 100,000 events; without end",
            stream(
                OK, lambda _: [event({"message": "x" * 200}, "progress") * 1000] * 100, ["envelope"]
            ),
            stream(
                "timeout",
                lambda _: repeat(event({}, "progress") * 1000),
                ["envelope"],
                timeout_ms=1000,
            ),
            is_heavy=True,
        ),
        Limit(
            "Silence, past a deadline of 1 s",
            None,
            stream("timeout", lambda _: [None], ["envelope"], timeout_ms=1000),
            is_heavy=True,
        ),
        Limit(
            "A model's other output",
            stream(OK, _fields(range(900), 2500), ["openai"]),
            stream("limit of 5 MiB", _only_fields, ["openai"]),
        ),
        Limit(
            "3,000 rewrites of a large A2A task",
            stream(OK, _rewrites, ["a2a"]),
            None,
            is_heavy=True,
        ),
    ],
    "Followers of one stream": [
        Limit(
            "Followers of one stream",
            Trial(OK, _followers(limits.FOLLOWERS)),
            Trial("limit of 100", _followers(limits.FOLLOWERS + 1)),
        ),
    ],
    "Open streams": [
        Limit(
            "Open streams",
            Trial(OK, _open_streams(limits.OPEN_REQUESTS - 1)),
            Trial("10,000 open requests", _open_streams(limits.OPEN_REQUESTS + 1)),
            is_heavy=True,
        ),
    ],
    "Readers that never read": [
        Limit(
            "Readers that never read 5 MiB: 40; 600",
            Trial("read whole", _unread(40)),
            Trial("cut off, and again: {", _unread(600)),
            is_heavy=True,
        ),
    ],
}
