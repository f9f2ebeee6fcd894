"""Serves an agent over HTTP, where the caller must be the mesh, and as a Lambda function."""

import asyncio
import hmac
from collections.abc import Mapping, Sequence
from typing import Any

from intentmesh.sdk.context import Context
from intentmesh.sdk.serving.exchange import AgentExchange, Message, Receive, Send, send_json
from intentmesh.sdk.serving.runner import AgentResponse, Runner, error_response
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import parse_envelope
from intentmesh_core.model.errors import MeshError, too_large
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.payloads.exact_text import exact_text, with_exact

SECRET_ENV = "INTENTMESH_AGENT_SECRET"
NO_SECRET = (
    f"The agent has no secret to tell the mesh by. Set {SECRET_ENV}, and give the peer "
    f"`auth: {{type: bearer, token_env: {SECRET_ENV}}}` in mesh.yaml."
)
# Twice the mesh's limit, because the mesh serializes an envelope again and that can lengthen it.
BODY_BYTES = 2 * limits.BODY_BYTES


class SkillFailed(Exception):
    """Ends a Lambda invocation as a function error, which counts against the agent's health."""


class AgentServer:
    def __init__(self, runner: Runner, secrets: Sequence[str] | None) -> None:
        """With `secrets` None, something in front of the agent checks the caller."""
        self._runner = runner
        self._secrets = secrets
        self._loop: asyncio.AbstractEventLoop | None = None
        self._interruptible: dict[AgentExchange, str] = {}  # running async skills, with their keys

    @property
    def lacks_secret(self) -> bool:
        return self._secrets is not None and not self._secrets

    async def http(self, scope: Message, receive: Receive, send: Send, state: str) -> None:
        headers = {name.decode("latin-1"): raw.decode("latin-1") for name, raw in scope["headers"]}
        if scope["method"] in ("GET", "HEAD"):
            response = AgentResponse(200 if state in ("up", "degraded") else 503, {"state": state})
        elif scope["method"] not in ("POST", "DELETE"):
            response = error_response(405, "Use POST for work, or GET for health.")
        elif not self._from_mesh(headers.get("authorization", "")):
            wrong = "Only the mesh may call this agent. Check the peer's `auth` in mesh.yaml."
            # `rejected` tells the mesh that nothing ran, so it fails over and frees the key.
            message = NO_SECRET if self.lacks_secret else wrong
            response = AgentResponse(401, {"status": "rejected", "error": message})
        elif scope["method"] == "DELETE":
            response = self._cancel(headers.get("x-idempotency-key"))
        else:
            try:
                context = _context(read_json(await _body(receive)), headers)
            except MeshError as error:
                response = error_response(error.http, error.message)
            else:
                await self._serve(context, headers, receive, send)
                return
        await send_json(send, response)

    def invoke(self, app: Any, event: Any, context: Any) -> dict[str, Any]:
        """Handle a Lambda event. The event loop is reused, since a skill may keep connections."""
        self._loop = self._loop or asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        # Tell an HTTP event from a direct invocation by both fields. A caller can add
        # `requestContext` to an envelope, but cannot add `intent` to an HTTP event.
        if isinstance(event, dict) and "requestContext" in event and "intent" not in event:
            from mangum import Mangum

            return Mangum(app, lifespan="off")(event, context)
        custom = getattr(getattr(context, "client_context", None), "custom", None)
        response = self._loop.run_until_complete(self._run_envelope(event, custom or {}))
        if response.http >= 500:
            raise SkillFailed(response.fields["error"])
        reply = dict(load_json(response.json()))
        text = exact_text(reply.get("result"))
        return reply | {"result_json": text} if text else reply

    async def _serve(
        self, context: Context, headers: Mapping[str, str], receive: Receive, send: Send
    ) -> None:
        function = self._runner.functions.get(context.envelope.intent or "")
        exchange = AgentExchange(
            context, takes_events="text/event-stream" in headers.get("accept", "")
        )
        is_async = bool(function and function.is_async)
        if is_async:
            self._interruptible[exchange] = headers.get("x-idempotency-key", "")
        try:
            await exchange.serve(self._runner, receive, send, interruptible=is_async)
        finally:
            self._interruptible.pop(exchange, None)

    def _cancel(self, key: str | None) -> AgentResponse:
        found = [exchange for exchange, its in self._interruptible.items() if key and its == key]
        for exchange in found:
            exchange.interrupt()
        return AgentResponse(200, {"cancelled": bool(found)})

    async def _run_envelope(self, data: Any, headers: Mapping[str, str]) -> AgentResponse:
        try:
            context = _context(with_exact(data, "payload"), headers)
        except MeshError as error:
            return error_response(error.http, error.message)
        return await self._runner.run(context)

    def _from_mesh(self, authorization: str) -> bool:
        if self._secrets is None:
            return True
        scheme, _, presented = authorization.partition(" ")
        return scheme.lower() == "bearer" and any(
            hmac.compare_digest(presented.strip().encode(), secret.encode())
            for secret in self._secrets
        )


def _context(data: Any, headers: Mapping[str, str]) -> Context:
    return Context.from_headers(parse_envelope(data), headers)


async def _body(receive: Receive) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > BODY_BYTES:
            raise too_large(f"The body is over the limit of {BODY_BYTES:,} bytes.")
        if not message.get("more_body"):
            return bytes(body)
