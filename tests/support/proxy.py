"""A TCP proxy on loopback whose connections a test can cut."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit


class CuttingProxy:
    def __init__(self, url):
        self._port, self._writers, self.connections = urlsplit(url).port, [], 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _serve(self, reader, writer):
        self.connections += 1
        its_reader, its_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, its_writer]
        await asyncio.gather(_copy(reader, its_writer), _copy(its_reader, writer))


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65_536):
            writer.write(data)
    writer.close()
