"""A client that closes its side of the connection after sending still gets its answer."""

import asyncio
from urllib.parse import urlsplit

import pytest

from tests.support.meshes import peer


@pytest.mark.parametrize("accept", [b"application/json", b"text/event-stream"])
async def test_the_answer_arrives_and_the_connection_ends(start_mesh, start_peer, accept):
    async def slowly(_):
        await asyncio.sleep(0.05)
        return {"status": "ok", "result": "paid"}

    address = urlsplit((await start_mesh(peers=[peer("a", await start_peer(slowly))])).url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    body = b'{"intent": "work"}'
    writer.write(
        b"POST /v1/delegate HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: %b\r\n"
        b"Content-Length: %d\r\n\r\n%b" % (accept, len(body), body)
    )
    writer.write_eof()
    assert b'"result":"paid"' in await reader.read()
    writer.close()
