"""The two plain kinds of peer: one speaks the envelope, the other is any JSON endpoint."""

import base64
import codecs
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from intentmesh.net.exchange import media_type
from intentmesh.ports.transport import Call, Reply, Transport
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import PeerResponse, error_text, scrub
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.values import Usd

_USD: TypeAdapter[Decimal] = TypeAdapter(Usd)
_CHARSET = re.compile(r'charset="?([\w-]{1,40})', re.ASCII | re.IGNORECASE)
_TEXT_TYPE = re.compile(r"text/.*|.*[/+](xml|yaml|javascript|x-ndjson|x-www-form-urlencoded)|")


class EnvelopeTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        return await self._http.deliver(call, write_json(call.envelope), _read_envelope)


class HttpTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        envelope = call.envelope
        body = {"text": envelope.text or ""} if envelope.payload is None else envelope.payload
        return await self._http.deliver(call, write_json(body), _read_http)


def read_envelope_reply(data: Any, credentials: tuple[str, ...]) -> Reply:
    """Read an envelope peer's answer. `credentials` are redacted from the message."""
    status = data.get("status") if isinstance(data, dict) else None
    if status == "ok":
        return Reply("ok", data.get("result"), cost_usd=_cost(data.get("cost_usd")))
    if status == "accepted":
        return Reply("accepted")
    if status in ("error", "rejected"):
        error = data.get("error") or error_text(data)
        cause = error_text(error) or (to_json(error).decode() if error else "It gave no reason.")
        return Reply(
            status, message=scrub(cause, credentials), cost_usd=_cost(data.get("cost_usd"))
        )
    return Reply(
        "malformed",
        message="The reply must be an object whose `status` is ok, accepted, error or rejected. "
        "For a peer that answers with a bare result, set `protocol: http`.",
    )


def _read_envelope(response: PeerResponse) -> Reply:
    if response.ok:
        return read_envelope_reply(response.json(), response.credentials)
    failure = response.failure()
    if response.status >= 400 and OUTCOME_TRAITS[failure.outcome].started:
        data = response.json_object()
        if data.get("status") == "rejected":
            return read_envelope_reply(data, response.credentials)
    return failure


def _read_http(response: PeerResponse) -> Reply:
    if not response.ok:
        return response.failure()
    return Reply("ok", _result(response), cost_usd=_cost(response.headers.get("X-Cost-Usd")))


def _result(response: PeerResponse) -> Any:
    kind, body = media_type(response.headers), response.body
    if not body and not kind.startswith("text/"):
        return None
    if kind.endswith(("/json", "+json")):
        return response.json()
    if not kind:
        with suppress(MeshError):
            return read_json(body)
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


def _cost(reported: Any) -> Decimal | None:
    """Read a reported cost. An invalid one gives None, so the skill's declared price applies."""
    if reported is None:
        return None
    try:
        return _USD.validate_python(reported)
    except ValidationError:
        return None
