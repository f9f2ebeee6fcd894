import asyncio
import gzip
import socket
import time
import tracemalloc
import zlib

import pytest

from intentmesh.net import connector
from intentmesh.net.client import HttpFailure
from intentmesh_core.model import limits
from tests.net.wire import reply
from tests.support.deadlines import TIMEOUT_S, skip_timers


async def send(http, url, *, method="POST", headers=None, timeout_s=20):
    return await http.request(
        method, url, headers=headers or {}, body=b"{}", timeout_s=timeout_s, guard=None
    )


async def outcome(http, url, **options):
    with pytest.raises(HttpFailure) as caught:
        await send(http, url, **options)
    assert "127.0.0.1" not in caught.value.message
    return caught.value.outcome


def closing_after(data):
    async def answer(writer):
        writer.write(data)
        writer.close()

    return answer


async def test_calls_share_a_connection(http, server, monkeypatch):
    monkeypatch.setattr(connector, "KEEP_ALIVE_S", 60)
    for _ in range(3):
        assert (await send(http, server.url)).body == b"{}"
    assert len(server.connections) == 1


async def test_a_closed_port_is_refused(http):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert await outcome(http, f"http://127.0.0.1:{unheard.getsockname()[1]}/") == "refused"


async def test_a_name_that_does_not_resolve_is_refused(http, monkeypatch):
    def no_such_name(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert await outcome(http, "http://peer.invalid/") == "refused"


@pytest.mark.parametrize(
    ("timeout_s", "expected"),
    [(1.0, "refused"), (0.05, "unsendable")],
    ids=["given fair time", "cut short by the caller"],
)
async def test_a_connect_that_hangs_has_sent_nothing(http, timeout_s, expected):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # never answers the TLS handshake
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/"
        assert await outcome(http, url, timeout_s=timeout_s) == expected


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize(
    "sent",
    [b"", b"HTTP/1.1 200 OK\r\nContent-", reply(b"half", content_length=9)],
    ids=["before the reply", "in its head", "in its body"],
)
async def test_a_close_after_sending_is_lost_and_not_retried(http, server, method, sent):
    await send(http, server.url)
    server.answer = closing_after(sent)
    assert await outcome(http, server.url, method=method) == "lost"
    assert len(server.seen) == 2


async def test_one_timeout_covers_a_dripping_reply(http, server):
    async def drip(writer):
        writer.write(reply(content_length=10**6))
        skip_timers(TIMEOUT_S - 0.5)
        while not writer.is_closing():
            writer.write(b"x")
            await asyncio.sleep(0.01)

    await send(http, server.url)
    server.answer = drip
    assert await outcome(http, server.url, timeout_s=TIMEOUT_S) == "timeout"


async def test_a_connection_closed_while_the_loop_was_frozen_is_not_used(http, server):
    await send(http, server.url)
    # No turn of the loop lies between the close and the next request.
    server.connections[0].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    assert (await send(http, server.url)).status == 200
    assert (len(server.seen), len(server.connections)) == (2, 2)


async def test_a_peer_that_has_just_stopped_is_refused(http, server):
    await send(http, server.url)
    await server.stop()
    assert await outcome(http, server.url) == "refused"


async def test_a_connection_from_before_a_suspension_is_not_used(http, server, monkeypatch):
    await send(http, server.url)
    woken = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: woken)
    await send(http, server.url)
    assert len(server.connections) == 2


async def test_slow_calls_do_not_hold_up_a_fast_one(http, server):
    release = asyncio.Event()

    async def held(writer):
        await release.wait()
        writer.write(reply(b"slow"))

    server.answer = held
    slow = [asyncio.create_task(send(http, server.url)) for _ in range(250)]
    while len(server.seen) < len(slow):
        await asyncio.sleep(0.01)
    server.answer = reply(b"fast")
    assert (await send(http, server.url)).body == b"fast"
    release.set()
    assert {done.body for done in await asyncio.gather(*slow)} == {b"slow"}


async def test_redirects_cookies_and_proxies_are_ignored(http, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    server.answer = reply(status=307, location="/elsewhere", set_cookie="session=1")
    url = f"http://localhost:{server.port}/"
    assert [(await send(http, url)).status for _ in range(2)] == [307, 307]
    assert [seen.line for seen in server.seen] == ["POST / HTTP/1.1"] * 2
    assert "cookie" not in server.seen[1].headers


@pytest.mark.parametrize(
    ("path", "sent"), [("a%3Ab%2Fc?d=%7E+e", "a%3Ab%2Fc?d=%7E+e"), ("é#part", "%C3%A9"), ("#a", "")]
)
async def test_an_encoded_path_and_query_are_sent_as_written(http, server, path, sent):
    await send(http, server.url + path)
    assert server.seen[0].line == f"POST /{sent} HTTP/1.1"


async def test_header_values_stay_text(http, server):
    await send(http, server.url, headers={"A": "заказ", "B": "1\r\nEvil: 1", "C": "50% off"})
    headers = server.seen[0].headers
    assert headers["a"] == "%D0%B7%D0%B0%D0%BA%D0%B0%D0%B7"
    assert (headers["b"], headers["c"]) == ("1%0D%0AEvil:%201", "50% off")
    assert "evil" not in headers


async def test_a_header_name_with_a_line_break_is_never_sent(http, server):
    assert await outcome(http, server.url, headers={"A\r\nB": "1"}) == "unsendable"
    assert server.seen == []


@pytest.mark.parametrize("encode", [None, gzip.compress], ids=["plain", "gzip"])
async def test_a_reply_is_read_up_to_the_limit_and_no_further(http, server, encode):
    def of_size(size):
        body = b"x" * size
        return reply(encode(body), content_encoding="gzip") if encode else reply(body)

    server.answer = of_size(limits.REPLY_BYTES)
    assert len((await send(http, server.url)).body) == limits.REPLY_BYTES
    server.answer = of_size(limits.REPLY_BYTES + 1)
    assert await outcome(http, server.url) == "too_large"


async def test_a_bomb_is_not_inflated(http, server):
    packer = zlib.compressobj(wbits=31)
    head, block = (
        packer.compress(bytes(limits.MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    server.answer = reply(head + block * 500, content_encoding="gzip")
    tracemalloc.start()
    try:
        assert await outcome(http, server.url) == "too_large"
        assert tracemalloc.get_traced_memory()[1] < 3 * limits.REPLY_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "sent",
    [b"SSH-2.0\r\n\r\n", reply(b"not gzip", content_encoding="gzip")],
    ids=["not HTTP", "bad encoding"],
)
async def test_a_reply_that_cannot_be_decoded_is_malformed(http, server, sent):
    server.answer = sent
    assert await outcome(http, server.url) == "malformed"


async def test_interim_replies_are_skipped(http, server):
    server.answer = b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + reply(b"done")
    assert (await send(http, server.url))[::2] == (200, b"done")


async def test_a_reply_that_ends_with_its_connection_is_whole(http, server):
    server.answer = closing_after(b"HTTP/1.0 200 OK\r\n\r\nall of it")
    assert (await send(http, server.url)).body == b"all of it"


async def test_a_later_call_never_gets_the_reply_to_one_that_was_given_up(http, server):
    arrived, given_up = asyncio.Event(), asyncio.Event()

    async def late(writer):
        arrived.set()
        await given_up.wait()
        writer.write(reply(b"first"))

    server.answer = late
    first = asyncio.create_task(send(http, server.url))
    await arrived.wait()
    first.cancel()
    await asyncio.wait([first])
    server.answer = reply(b"second")
    second = asyncio.create_task(send(http, server.url))
    asyncio.get_running_loop().call_later(0.05, given_up.set)
    assert ((await second).body, len(server.connections)) == (b"second", 2)


async def test_a_request_has_its_own_headers_and_true_length(http, server):
    given = {"accept": "text/plain", "X-Key": "1", "content-length": "9", "Transfer-Encoding": "x"}
    await send(http, server.url, headers=given)
    await send(http, server.url)
    first, second = (seen.headers for seen in server.seen)
    assert first == second | {"accept": "text/plain", "x-key": "1"}
    assert (second["host"], second["content-length"]) == (f"127.0.0.1:{server.port}", "2")
    assert (second["accept"], "x-key" in second) == ("*/*", False)
