"""An agent whose skills are decorated functions."""

import asyncio
import inspect
import os
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, TypedDict, TypeVar, Unpack, overload
from urllib.parse import quote

from intentmesh.sdk.client import AsyncClient
from intentmesh.sdk.connection import Token
from intentmesh.sdk.context import Context
from intentmesh.sdk.hosting import NO_SECRET, SECRET_ENV, AgentServer, Message, Receive, Send
from intentmesh.sdk.request import Options, Request
from intentmesh.sdk.results import (
    DelegationError,
    Invalid,
    NoRoute,
    PeerError,
    Result,
    T,
    adapter_for,
    failed,
    result_of,
)
from intentmesh.sdk.runner import Runner, log
from intentmesh.sdk.skills import SkillFunction
from intentmesh_core.balancing.reports import State
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.answer import Answer, Problem
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import parse_envelope

F = TypeVar("F", bound=Callable[..., Any])

REPORT_TTL_S = 60.0
REPORT_EVERY_S = 20.0
JOIN_RETRY_S = 2.0
LAST_REPORT_S = 3.0


class SkillFields(TypedDict, total=False):
    description: str
    examples: Sequence[str]
    keywords: Sequence[str]
    tags: Sequence[str]
    input_types: Sequence[str]
    cost_usd: float | Decimal
    quality: float


class Agent:
    """An ASGI app, and with `lambda_handler` a Lambda function.

    `secret` is what the mesh must show to call it; `token` is what it shows to call the mesh.
    Given its own `url`, it registers when its server starts and drains when that stops.
    """

    def __init__(
        self,
        id: str,
        *,
        url: str | None = None,
        secret: str | Sequence[str] | None = None,
        verify: bool = True,
        mesh_url: str | None = None,
        token: Token | None = None,
        sigv4: bool = False,
        expose_errors: bool = False,
    ) -> None:
        self.id = id
        self.mesh = AsyncClient(mesh_url, token, sender=id, sigv4=sigv4)
        self.skills: dict[str, Skill] = {}
        self._url = url
        self._entry = f"/v1/peers/{quote(id, safe='')}"
        self._state: State = "up"
        self._runner = Runner(expose_errors)
        secret = os.environ.get(SECRET_ENV, "") if secret is None else secret
        given = map(str.strip, [secret] if isinstance(secret, str) else secret)
        self._door = AgentServer(self._runner, list(filter(None, given)) if verify else None)

    @overload
    def skill(self, id: F, /) -> F: ...
    @overload
    def skill(
        self, id: str | None = None, /, **fields: Unpack[SkillFields]
    ) -> Callable[[F], F]: ...
    def skill(self, id: Any = None, /, **fields: Any) -> Any:
        """Offer a function. Its name is the default id, and its docstring the description."""
        if callable(id):
            return self.skill()(id)

        def add(function: F) -> F:
            summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
            skill = Skill(id=id or function.__name__, **{"description": summary, **fields})
            if skill.id in self.skills:
                raise ValueError(f"The agent already has a skill {skill.id!r}. Give another id.")
            self._runner.functions[skill.id] = SkillFunction(function)
            self.skills[skill.id] = skill
            return function

        return add

    async def handle(
        self,
        text: str,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[Options],
    ) -> Result[T]:
        """Run the agent's own skill if the mesh says `local`, and otherwise delegate."""
        adapter = adapter_for(returns)
        request = Request({"text": text, "payload": payload, "sender": self.id}, options)
        decision = await self.mesh.route(text, **options)
        if decision.decision == "local" and decision.intent:
            answer = await self._run_here(decision.intent, request, options.get("timeout_s"))
            if answer and answer.status == "accepted":
                return Result.model_construct(**answer.__dict__, key=request.key)
            if answer:
                return result_of(answer, request.key, adapter)
        if options.get("timeout_s"):
            options["timeout_s"] = max(request.time.to_retry, 0.001)
        try:
            return await self.mesh.delegate(None, payload, text=text, returns=returns, **options)
        except NoRoute as error:
            if error.code != "no_match" or not await self._awaits_approval():
                raise
            message = (
                f"No approved skill fits the text. {self.id}'s own skills are not matched until an "
                f"operator runs `intentmesh peers approve {self.id}`."
            )
            problem = Problem(code=error.code, message=message)
            raise NoRoute(error.answer.model_copy(update={"error": problem}), error.key) from None

    async def _awaits_approval(self) -> bool:
        with suppress(DelegationError):
            entry = await self.mesh.call("GET", self._entry)
            return any("peers approve" in note for note in entry["notes"])
        return False

    async def _run_here(
        self, intent: str, request: Request, timeout_s: float | None
    ) -> Answer | None:
        """None if the skill did not start."""
        fields: dict[str, Any] = load_json(request.body()) | {
            "intent": intent,
            "recipient": self.id,
        }
        fields.setdefault("trace_id", secrets.token_hex(16))
        if timeout_s:
            fields["deadline"] = datetime.now(UTC) + timedelta(seconds=request.time.to_retry)
        # It counts as a hop, so a skill that keeps handling its own text meets policy.max_depth.
        auth = fields["auth"]
        fields["auth"] = auth | {
            "delegation_depth": auth.get("delegation_depth", 0) + 1,
            "root_request_id": auth.get("root_request_id") or request.request_id,
        }
        trace = request.headers.get("traceparent"), request.headers.get("tracestate")
        ending = await self._runner.run(Context(parse_envelope(fields), *trace))
        body = load_json(ending.json())
        known = {name: fields[name] for name in ("request_id", "trace_id", "intent")}
        known["peer"] = self.id
        if body["status"] == "error":
            raise PeerError(failed("error", "peer_error", body["error"], **known)) from ending.cause
        return None if body["status"] == "rejected" else Answer.model_validate(body | known)

    async def register(self, url: str, **entry: Any) -> list[str]:
        """Tell the mesh where the agent is and what it offers. Returns the mesh's notes on that.

        `entry` holds other keys of a peer in mesh.yaml. What an operator has set stays as it is.
        """
        held: dict[str, Any] = {}
        with suppress(Invalid):
            held = await self.mesh.call("GET", self._entry)
        # An operator's PUT replaces the whole entry, and only an operator is shown `auth`.
        kept = {name: value for name, value in held.items() if held["auth"] and value is not None}
        known = {skill["remote_id"] or skill["id"]: skill for skill in kept.get("skills", ())}
        skills = [
            {"id": name, **known.get(name, {})}
            | skill.model_dump(mode="json", exclude_unset=True, exclude={"id"})
            for name, skill in self.skills.items()
        ]
        wanted = kept | {"url": url, "skills": skills} | entry
        stored = await self.mesh.call("PUT", self._entry, wanted)
        return list(stored["notes"])

    async def report(self, state: State = "up", *, ttl_s: float = REPORT_TTL_S) -> None:
        """Tell the mesh how the agent is. While `draining`, the agent also turns new work away."""
        self._state, self._runner.draining = state, state == "draining"
        await self.mesh.call(
            "POST", "/v1/health", {"peer": self.id, "state": state, "ttl_s": ttl_s}
        )

    async def drain(self) -> None:
        """Take no new work, tell the mesh if it can be reached, and wait for the work in hand."""
        try:
            async with asyncio.timeout(LAST_REPORT_S):
                await self.report("draining")
        except (DelegationError, TimeoutError) as error:
            log.warning("The mesh was not told that %s is draining: %r", self.id, error)
        while self._runner.running:
            await asyncio.sleep(0.02)

    def lambda_handler(self, event: Any, context: Any) -> dict[str, Any]:
        """For direct invocations, which IAM has checked, and for HTTP events."""
        return self._door.invoke(self, event, context)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._door.http(scope, receive, send, self._state)
        elif scope["type"] == "lifespan":
            await self._lifespan(receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        if self._door.lacks_secret:
            await send({"type": "lifespan.startup.failed", "message": NO_SECRET})
            return
        self._state, self._runner.draining = "up", False
        joined = asyncio.create_task(self._stay_joined(self._url)) if self._url else None
        await send({"type": "lifespan.startup.complete"})
        await receive()
        if joined:
            joined.cancel()
            await self.drain()
        await self.mesh.close()
        await send({"type": "lifespan.shutdown.complete"})

    async def _stay_joined(self, url: str) -> None:
        """The mesh may start after the agent, and a report lapses unless it is repeated."""
        registered, pause_s = False, JOIN_RETRY_S
        while True:
            try:
                if not registered:
                    for note in await self.register(url):
                        log.warning("%s", note)
                    registered, pause_s = True, REPORT_EVERY_S
                await self.report(self._state)
            except Exception as error:  # a token source can raise anything
                log.warning("%s could not report to the mesh: %r", self.id, error)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, REPORT_EVERY_S)
