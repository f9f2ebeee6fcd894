"""API Gateway's events, to and from the ASGI app."""

import asyncio
import base64
import gzip
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mangum import Mangum
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from intentmesh.api.app import create_app
from intentmesh.api.endpoint import ApiRequest, Endpoint, respond_answer
from intentmesh.hosts.aws.host import Event, Host, seconds_left, work_seconds
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import RawJson
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.payloads.unparsed import compact_json

BODY_BYTES = 6_200_000  # Lambda returns 6 MiB at most, headers included
GATEWAY_LIMIT_S = 29
MARGIN_S = 3.0  # kept back from the wait, to store the record and answer
STUCK_S = 10.0
# Finds a generated request id at the start of an answer, which MCP may wrap in a JSON string.
_GENERATED_ID = re.compile(rb'request_id\\?":\\?"([0-9a-f]{32})\\?"')
_JSON_LINE = re.compile(rb"(?:\A|(?<=^data: ))\{.*", re.MULTILINE)  # a whole body, or an event's


class Gateway:
    def __init__(self, host: Host, endpoints: Sequence[Endpoint]) -> None:
        self._host = host
        self.app = create_app(host.mesh, endpoints, areas=())
        self._adapter = Mangum(self._serve, lifespan="off")

    def __call__(self, event: Event, context: Any) -> Event:
        with self._host.invocation(context):
            reply = self._adapter(event, context)
        # Lambda's limit applies after JSON escaping. Measure that only if the body could reach it:
        # one character escapes to 12 bytes at most.
        if len(reply["body"]) > BODY_BYTES // 12 and _escaped_size(reply["body"]) > BODY_BYTES:
            return _fit_to_limit(reply, event)
        return reply

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, left_s = scope["aws.event"]["requestContext"], seconds_left(scope["aws.context"])
        describe_request(scope, self._host, request, GATEWAY_LIMIT_S, left_s)
        scope["intentmesh.buffered"] = True
        async with give_up_after_limit(scope, self._host):
            await self.app(scope, receive, send)


def give_up_after_limit(scope: Scope, host: Host) -> asyncio.Timeout:
    """End a request that is stuck once its caller has gone. Work that it started goes on."""
    return asyncio.timeout(scope["intentmesh.until"] - host.mesh.clock.now() + STUCK_S)


def describe_request(
    scope: Scope, host: Host, request: Event, gateway_s: float, invocation_s: float
) -> None:
    """Add to `scope` what the gateway's request context says, and the limits on its time."""
    now = host.mesh.clock.now()
    # Subtract the time that the request has already waited, such as for a cold start.
    waited_s = now - request.get("requestTimeEpoch", 0) / 1000
    left_s = min(gateway_s - (waited_s if 0 < waited_s < gateway_s else 0), invocation_s)
    answer_s = left_s - min(MARGIN_S, left_s / 4)
    work_s = max(answer_s, work_seconds(invocation_s)) if host.extension.can_hold else answer_s
    scope["intentmesh.until"], scope["intentmesh.work_until"] = now + answer_s, now + work_s
    # The gateway fills this in only when it has checked a signature.
    scope["intentmesh.iam_arn"] = (request.get("identity") or {}).get("userArn")
    # Mount the app under the stage if the path has one. On a custom domain it does not.
    stage = f"/{request.get('stage')}"
    if (request.get("path") or "").startswith(f"{stage}/"):
        scope["root_path"], scope["path"] = stage, stage + scope["path"]


def cut_off_in_time(endpoint: Endpoint) -> Endpoint:
    """Time an endpoint out before the gateway does, so that the caller gets the mesh's error."""

    async def handler(request: ApiRequest) -> object:
        left_s = request.http.scope["intentmesh.until"] - request.mesh.clock.now()
        try:
            async with asyncio.timeout(left_s):
                return await endpoint.handler(request)
        except TimeoutError:
            message = (
                f"This did not finish within the gateway's {GATEWAY_LIMIT_S} s. A change is stored "
                "whole or not at all, so look before sending it again. Raise the stack's MemoryMb, "
                "or apply a large config with `intentmesh apply --stack`."
            )
            raise MeshError("unknown", "gateway_limit", message) from None

    return replace(endpoint, handler=handler)


def _escaped_size(body: str) -> int:
    return len(to_json(body, ensure_ascii=True))


def _fit_to_limit(reply: Event, event: Event) -> Event:
    """Fit a large reply into Lambda's limit. The gateway decodes the base64."""
    body = base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"].encode()
    headers = reply["headers"]
    request_headers = {name.lower(): value for name, value in (event.get("headers") or {}).items()}
    start, compress = body[:256], "gzip" in request_headers.get("accept-encoding", "")
    if compress and "content-encoding" not in headers:
        body, headers = gzip.compress(body, 3), headers | {"content-encoding": "gzip"}
    if "content-encoding" not in headers and len(body) * 4 // 3 > BODY_BYTES:
        # A large result still has its peer's spaces and escapes.
        body = _JSON_LINE.sub(lambda found: compact_json(RawJson(found[0])), body)
    if len(body) * 4 // 3 > BODY_BYTES:
        refusal = respond_answer(_too_large(start, compress))
        body, headers = bytes(refusal.body), dict(refusal.headers)
        reply = reply | {"statusCode": refusal.status_code}
    return reply | {
        "headers": headers | {"content-length": str(len(body))},
        "body": base64.b64encode(body).decode(),
        "isBase64Encoded": True,
    }


def _too_large(start: bytes, compressed: bool) -> Answer:
    """Build the refusal, with the request id that a caller without a key needs for its result."""
    request_id = (match := _GENERATED_ID.search(start)) and match[1].decode()
    if compressed:
        advice = "Compression was not enough, so ask for less."
    elif request_id:
        advice = f"Get it from /v1/delegations/{request_id} with `Accept-Encoding: gzip`."
    else:
        advice = "Ask again with `Accept-Encoding: gzip`, and with the same key if it had one."
    message = f"The request was carried out, and its answer is over Lambda's 6 MB. {advice}"
    error = MeshError("error", "answer_too_large", message)
    return Answer.refusal(error, request_id=request_id)
