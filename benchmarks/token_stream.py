"""A peer that streams tokens and a caller that reads them, both with next to no cost of their own.

Each token holds the time at which it was sent, so its reader knows how long it travelled. The first
comes after 25 ms, and also says how long that really took. A request says what it wants in its
words: "count=40 every_s=0.05". Run as a module, this is the peer.
"""

import asyncio
import re
import sys
import time
import uuid
from contextlib import contextmanager

import httptools
import uvloop
from pydantic_core import to_json

from benchmarks import harness

FIRST_TOKEN_S = 0.025
_ASKED = re.compile(rb"count=(\d+) every_s=([\d.]+)")
_TOKEN = re.compile(rb"<(\d{10})>")
_WAITED = re.compile(rb">\[(\d+)\]")
_WRAP_US = 10**10
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_CHAT_CHUNK = (
    b'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"echo",'
    b'"choices":[{"index":0,"delta":%b,"finish_reason":%b}]}\n\n'
)


def _now_us():
    return time.monotonic_ns() // 1000 % _WRAP_US


class TokenPeer(asyncio.Protocol):
    """Answers as an `openai` peer at /v1/chat/completions, and as an `envelope` peer elsewhere."""

    def connection_made(self, transport):
        self._transport, self._parser = transport, httptools.HttpRequestParser(self)
        self._loop = asyncio.get_running_loop()

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, url):
        self._is_chat, self._body = url.endswith(b"/chat/completions"), b""

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        if not (asked := _ASKED.search(self._body)):
            self._transport.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            return
        self._count, self._every_s = int(asked[1]), float(asked[2])
        self._sent, self._began = [], self._loop.time() + FIRST_TOKEN_S
        self._loop.call_at(self._began, self._begin, _now_us())

    def _begin(self, asked_us):
        if not self._transport.is_closing():
            self._transport.write(_HEAD)
            self._send_token(b"[%d]" % ((_now_us() - asked_us) % _WRAP_US))

    def _send_token(self, waited=b""):
        if self._transport.is_closing():
            return
        if len(self._sent) == self._count:
            self._write(self._ending(), b"0\r\n\r\n")
            return
        self._sent.append(token := b"<%010d>%b" % (_now_us(), waited))
        if self._is_chat:
            self._write(_CHAT_CHUNK % (b'{"role":"assistant","content":"%b"}' % token, b"null"))
        else:
            self._write(b'event: delta\ndata: {"text":"%b"}\n\n' % token)
        self._loop.call_at(self._began + len(self._sent) * self._every_s, self._send_token)

    def _ending(self):
        if self._is_chat:
            return _CHAT_CHUNK % (b"{}", b'"stop"') + b"data: [DONE]\n\n"
        return b'event: answer\ndata: {"status":"ok","result":"%b"}\n\n' % b"".join(self._sent)

    def _write(self, events, then=b""):
        self._transport.write(b"%x\r\n%b\r\n%b" % (len(events), events, then))


class TokenReader(asyncio.Protocol):
    """One connection, which reads one stream at a time."""

    @classmethod
    async def connect(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport, self._parser = transport, httptools.HttpResponseParser(self)
        self._ended = None

    def connection_lost(self, error):
        if self._ended and not self._ended.done():
            self._ended.set_exception(ConnectionError("The stream was cut."))

    async def read(self, path, body, count):
        """Send a request, and read its `count` tokens. Their times are then in milliseconds:
        `first_ms` since the request, less the peer's own wait, and each of `travel_ms` since the
        peer sent that token."""
        raw = to_json(body)
        head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {harness.TOKEN}\r\n"
            "Accept: text/event-stream\r\nContent-Type: application/json\r\n"
            f"Idempotency-Key: {uuid.uuid4().hex}\r\nContent-Length: {len(raw)}\r\n\r\n"
        )
        self.first_ms, self.travel_ms, self.pieces, self._other = None, [], 0, b""
        self._ended, self._asked_us = asyncio.get_running_loop().create_future(), _now_us()
        self.transport.write(head.encode() + raw)
        await self._ended
        is_whole = b'"status":"ok"' in self._other or b"[DONE]" in self._other
        assert is_whole and len(self.travel_ms) == count, (len(self.travel_ms), self._other[:999])

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, body):
        now_us = _now_us()
        if self._other:
            self._other += body
            return
        if b"event: answer" in body or b"[DONE]" in body or body[:1] == b"{":
            # The ending or a refusal. An answer repeats the tokens, which must not count twice.
            self._other, body = body, body.partition(b"event: answer")[0]
        if tokens := _TOKEN.findall(body):
            self.pieces += 1
            if self.first_ms is None:
                waited_us = int(_WAITED.search(body)[1])
                self.first_ms = (now_us - self._asked_us - waited_us) % _WRAP_US / 1000
            self.travel_ms += [(now_us - int(sent)) % _WRAP_US / 1000 for sent in tokens]

    def on_message_complete(self):
        self._ended.set_result(None)


@contextmanager
def token_peer():
    port = harness.free_port()
    command = [sys.executable, "-m", "benchmarks.token_stream", port]
    with harness.process(command, cores=harness.OTHERS):
        yield port


async def _be_the_peer(port):
    loop = asyncio.get_running_loop()
    await (await loop.create_server(TokenPeer, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_be_the_peer(int(sys.argv[1])))
