"""Serves the app to AWS's Lambda Web Adapter, which streams its responses through API Gateway.

The adapter takes Lambda's events, and makes each one an HTTP request to this process. It passes
the gateway's and Lambda's contexts in two headers, and overwrites any that a caller sent.
"""

import json
import os

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from intentmesh.api.sse import wants_events
from intentmesh.hosts.aws import leftover
from intentmesh.hosts.aws.gateway import describe_request, give_up_after_limit
from intentmesh.hosts.aws.host import Host

SILENT_LIMIT_S = 280  # the gateway cuts a response after 5 minutes without a byte
STREAM_LIMIT_S = 880  # and any response after 15
# A connection must not time out as the process thaws, just when the adapter uses it again.
KEEP_ALIVE_S = 86_400


def serve(host: Host, app: ASGIApp) -> None:
    """Run until Lambda stops the process. The adapter takes its first event once the port opens."""
    config = uvicorn.Config(
        AdaptedApp(host, app),
        host="127.0.0.1",
        port=int(os.environ["AWS_LWA_PORT"]),
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
    )
    host.loop.run_until_complete(uvicorn.Server(config).serve())


class AdaptedApp:
    """Each request is one invocation, which ends when its work does."""

    def __init__(self, host: Host, app: ASGIApp) -> None:
        self._host, self._app = host, app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host, headers = self._host, Headers(scope=scope)
        invocation = json.loads(headers["x-amzn-lambda-context"])
        request = json.loads(headers["x-amzn-request-context"])
        left_s = invocation["deadline"] / 1000 - host.mesh.clock.now()
        gateway_s = STREAM_LIMIT_S if wants_events(headers) else SILENT_LIMIT_S
        describe_request(scope, host, request, gateway_s, left_s)
        scope["scheme"] = "https"
        scope["client"] = (request.get("identity") or {}).get("sourceIp") or "", 0
        host.extension.hold(invocation["request_id"])
        try:
            host.telemetry.begin(invocation["request_id"])
            async with give_up_after_limit(scope, host):
                await self._app(scope, receive, _never_empty(send))
        finally:
            try:
                await leftover.finish(host.mesh, host.telemetry)
            finally:
                host.extension.release()


def _never_empty(send: Send) -> Send:
    """Give an empty response a line break, since Lambda may never end a stream without a body."""
    is_empty = False

    async def padded(message: Message) -> None:
        nonlocal is_empty
        if message["type"] == "http.response.start":
            headers = [each for each in message["headers"] if each != (b"content-length", b"0")]
            is_empty = len(headers) < len(message["headers"])
            message = {**message, "headers": headers}
        elif is_empty:
            message = {**message, "body": b"\n"}
        await send(message)

    return padded
