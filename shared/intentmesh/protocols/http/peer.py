"""A peer that is a plain endpoint: it gets only the payload, and its body is the result."""

import base64
import codecs
import io
import re
from contextlib import suppress
from typing import Any

from intentmesh.net.exchange import media_type
from intentmesh.ports.transport import Call, Observer, Reply, Transport
from intentmesh.protocols.envelope_reply import read_cost
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh.protocols.peer_response import PeerResponse
from intentmesh.protocols.peer_stream import PeerStream
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json

_CHARSET = re.compile(r'charset="?([\w-]{1,40})', re.ASCII | re.IGNORECASE)
_TEXT_TYPE = re.compile(r"text/.*|.*[/+](xml|yaml|javascript|x-ndjson|x-www-form-urlencoded)|")


class HttpTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        payload = call.envelope.payload_to_write
        body = write_json({"text": call.envelope.text or ""} if payload is None else payload)
        return await self._http.deliver(call, body, _read, read_stream=_read_stream)


async def _read_stream(stream: PeerStream, observer: Observer) -> Reply:
    """Pass on each event's data. The result is their join."""
    output, text = PeerOutput(observer, stream.credentials), io.StringIO(newline="")
    async for event in stream.events():
        output.delta(event.data)
        text.write(event.data)
    output.finish()
    cost_usd = read_cost(stream.http.headers.get("X-Cost-Usd"))
    return Reply("ok", output.redact(text.getvalue()), cost_usd=cost_usd)


def _read(response: PeerResponse) -> Reply:
    if not response.ok:
        return response.failure()
    return Reply("ok", _result(response), cost_usd=read_cost(response.headers.get("X-Cost-Usd")))


def _result(response: PeerResponse) -> Any:
    kind, body = media_type(response.headers), response.body
    if not body and not kind.startswith("text/"):
        return None
    if kind.endswith(("/json", "+json")):
        return response.json([""])
    if not kind:
        with suppress(MeshError):
            return read_json(body, unparsed=[""])
    if _TEXT_TYPE.fullmatch(kind):
        charset = _CHARSET.search(response.headers.get("Content-Type", ""))
        with suppress(ValueError, LookupError):
            return _decode(body, charset[1] if charset else "utf-8")
    return {
        "content_type": kind or "application/octet-stream",
        "base64": base64.b64encode(body).decode(),
    }


def _decode(body: bytes, charset: str) -> str:
    if codecs.lookup(charset).name in ("punycode", "idna"):  # not charsets, and slow on long input
        raise LookupError(charset)
    text = body.decode(charset).removeprefix("\ufeff")
    text.encode()  # some codecs let through half a surrogate pair, which JSON cannot carry
    return text
