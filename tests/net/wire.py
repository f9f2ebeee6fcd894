"""A server that answers with exact bytes, and a way to send one call to it."""

import asyncio
import json
import re
from contextlib import suppress
from typing import NamedTuple

from intentmesh.ports.transport import Call, Observer
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.envelope import parse_envelope


class Seen(NamedTuple):
    line: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


def reply(body=b"", status=200, **headers):
    """An HTTP reply. A body that is not bytes is sent as JSON."""
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
        headers.setdefault("content_type", "application/json")
    headers.setdefault("content_length", len(body))
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


class WireServer:
    """`answer` is the bytes to send, or an async function of the connection's writer."""

    def __init__(self):
        self.answer = reply({})
        self.seen = []
        self.connections = []
        self._handlers = []

    async def start(self, ssl=None):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512, ssl=ssl)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}/"
        return self

    async def stop(self):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers)

    async def _serve(self, reader, writer):
        self._handlers.append(asyncio.current_task())
        self.connections.append(writer)
        with suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                line, _, rest = (await reader.readuntil(b"\r\n\r\n")).decode().partition("\r\n")
                headers = {k.lower(): v for k, v in re.findall(r"(.+?): (.*)\r\n", rest)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.seen.append(Seen(line, headers, body))
                if isinstance(self.answer, bytes):
                    writer.write(self.answer)
                else:
                    await self.answer(writer)
        writer.transport.abort()


class Heard(Observer):
    def __init__(self):
        self.deltas, self.reports, self.arrived = [], [], asyncio.Event()
        self.ids = None

    def delta(self, text):
        self.deltas.append(text)
        self.arrived.set()

    def progress(self, message=None, fraction=None):
        self.reports.append((message, fraction))

    def task_started(self, ids):
        self.ids = ids


def call_to(url, *, peer=None, catalogue=None, headers=None, **fields):
    return Call(
        peer=Peer.model_validate({"id": "peer", "url": url} | (peer or {})),
        skill=Skill(id="work"),
        envelope=parse_envelope({"intent": "work", "request_id": "r-1"} | fields),
        headers=headers or {},
        timeout_s=20,
        catalogue=Catalogue.model_validate(catalogue or {}),
    )
