"""An agent whose skills are decorated functions."""

import asyncio
import inspect
import os
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, overload
from urllib.parse import quote

from intentmesh.sdk.client import AsyncClient
from intentmesh.sdk.connection import Token
from intentmesh.sdk.context import Context
from intentmesh.sdk.local_keys import LocalKeys
from intentmesh.sdk.request import Options, PreparedRequest
from intentmesh.sdk.results import (
    ConfirmationRequired,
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
from intentmesh.sdk.serving.exchange import Message, Receive, Send
from intentmesh.sdk.serving.hosting import NO_SECRET, SECRET_ENV, AgentServer
from intentmesh.sdk.serving.runner import Runner, log
from intentmesh.sdk.serving.skills import SkillFunction
from intentmesh_core.balancing.reports import ReportedState
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.answer import Answer, Problem
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import parse_envelope
from intentmesh_core.model.values import EffectName

F = TypeVar("F", bound=Callable[..., Any])

REPORT_TTL_S = 60.0
REPORT_EVERY_S = 20.0
REGISTER_RETRY_S = 2.0
DRAIN_REPORT_TIMEOUT_S = 3.0


class SkillFields(TypedDict, total=False):
    """What `Agent.skill` tells the mesh about a skill.

    Attributes:
        description: What the skill does. By default the docstring's first paragraph.
        examples: Requests in plain words that should reach the skill.
        keywords: Words that alone choose the skill.
        tags: Topics, which are used when nothing else matches.
        input_types: The kinds of input that it takes.
        input_schema: The JSON Schema that the mesh shows to callers, and checks payloads against.
            By default it is made from the function's parameters. `None` turns both off.
        effect: What it changes: `read`, `write` or `destructive`. Left out, it counts as
            `destructive`, and a request by text alone must be confirmed.
        approval: Whether the mesh holds each call until an operator approves it.
        cost_usd: The price of one call.
        quality: The expected quality of its results, from 0 to 1.
    """

    description: str
    examples: Sequence[str]
    keywords: Sequence[str]
    tags: Sequence[str]
    input_types: Sequence[str]
    input_schema: dict[str, Any] | None
    effect: EffectName
    approval: bool
    cost_usd: float | Decimal
    quality: float


class Agent:
    """A peer that is an ASGI app, and with `lambda_handler` a Lambda function.

    Args:
        id: The agent's id as a peer and as a caller.
        url: The agent's own address. With it, the agent registers when its server starts, and
            drains when that stops.
        secret: The bearer token that the mesh must send, or several during a rotation. By
            default INTENTMESH_AGENT_SECRET.
        verify: Set it to False only if something in front of the agent checks the caller.
        mesh_url: The mesh's address. By default INTENTMESH_URL, or else the local mesh.
        token: The agent's token for the mesh, or a function that returns it. By default
            INTENTMESH_TOKEN.
        sigv4: Sign requests with AWS credentials instead of a token.
        expose_errors: Send callers the text of a skill's exceptions, which may hold secrets.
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
        self._local_keys = LocalKeys()
        self._url = url
        self._entry_path = f"/v1/peers/{quote(id, safe='')}"
        self._state: ReportedState = "up"
        self._runner = Runner(expose_errors)
        secret = os.environ.get(SECRET_ENV, "") if secret is None else secret
        given = map(str.strip, [secret] if isinstance(secret, str) else secret)
        self._server = AgentServer(self._runner, list(filter(None, given)) if verify else None)

    @overload
    def skill(self, id: F, /) -> F: ...
    @overload
    def skill(
        self, id: str | None = None, /, **fields: Unpack[SkillFields]
    ) -> Callable[[F], F]: ...
    def skill(self, id: Any = None, /, **fields: Any) -> Any:
        """Offer a function as a skill. Use it as a decorator, with or without arguments.

        Args:
            id: The skill's id. By default the function's name.
            **fields: `description`, `examples` and the others that `SkillFields` describes.
        """
        if callable(id):
            return self.skill()(id)

        if "effect" in fields:  # a skill's `effect` is the operator's, which wins over its own
            fields["own_effect"] = fields.pop("effect")

        def add(function: F) -> F:
            summary = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
            runnable = SkillFunction(function)
            derived = {"description": summary, "input_schema": runnable.input_schema()}
            skill = Skill(id=id or function.__name__, **derived | fields)
            if skill.id in self.skills:
                raise ValueError(f"The agent already has a skill {skill.id!r}. Give another id.")
            self._runner.functions[skill.id] = runnable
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
        """Run the agent's own skill if the mesh says `local`, and otherwise delegate.

        Args:
            text: The request in plain words, which the mesh matches to a skill.
            payload: The skill's input: any JSON value or pydantic model.
            returns: The type to validate the result as. By default it stays plain JSON.
            **options: `key`, `timeout_s` and the others that `Options` describes.

        Raises:
            DelegationError: As for `AsyncClient.delegate`.
        """
        adapter = adapter_for(returns)
        request = PreparedRequest({"text": text, "payload": payload, "sender": self.id}, options)
        decision = await self.mesh.route(text, **options)
        if decision.decision == "local" and decision.confirm:
            asking = failed("confirm", "confirm", decision.reason or "", choices=decision.choices)
            raise ConfirmationRequired(asking, request.key)
        if decision.decision == "local" and decision.intent:
            run = partial(self._run_locally, decision.intent, request, options.get("timeout_s"))
            has_key = options.get("key") or options.get("request_id")
            answer = await (self._local_keys.run_once(request, run) if has_key else run())
            if answer and answer.status == "accepted":
                return Result.model_construct(**answer.__dict__, key=request.key)
            if answer:
                return result_of(answer, request.key, adapter)
        if options.get("timeout_s"):
            options["timeout_s"] = max(request.deadline.retry_left_s, 0.001)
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
            entry = await self.mesh.call("GET", self._entry_path)
            return bool(entry.get("awaits_approval"))
        return False

    async def _run_locally(
        self, intent: str, request: PreparedRequest, timeout_s: float | None
    ) -> Answer | None:
        """Run one of the agent's own skills. Returns None if it did not start."""
        fields: dict[str, Any] = load_json(request.body()) | {
            "intent": intent,
            "recipient": self.id,
        }
        fields.setdefault("trace_id", secrets.token_hex(16))
        if timeout_s:
            fields["deadline"] = datetime.now(UTC) + timedelta(
                seconds=request.deadline.retry_left_s
            )
        # Count this as a hop, so that policy.max_depth stops a skill that keeps calling itself.
        auth = fields["auth"]
        fields["auth"] = auth | {
            "delegation_depth": auth.get("delegation_depth", 0) + 1,
            "root_request_id": auth.get("root_request_id") or request.request_id,
        }
        response = await self._runner.run(
            Context.from_headers(parse_envelope(fields), request.headers)
        )
        body = load_json(response.json())
        known = {name: fields[name] for name in ("request_id", "trace_id", "intent")}
        known["peer"] = self.id
        if body["status"] == "error":
            raise PeerError(
                failed("error", "peer_error", body["error"], **known)
            ) from response.cause
        return None if body["status"] == "rejected" else Answer.model_validate(body | known)

    async def register(self, url: str, **entry: Any) -> list[str]:
        """Tell the mesh where the agent is and what it offers, and return the mesh's notes.

        Args:
            url: The address at which the mesh can call the agent.
            **entry: Other keys of a peer in mesh.yaml. What an operator has set stays as it is.
        """
        stored: dict[str, Any] = {}
        with suppress(Invalid):
            stored = await self.mesh.call("GET", self._entry_path)
        # With an operator's token, send the stored fields back, because an operator's PUT replaces
        # the whole entry. Only an operator is shown `auth`.
        kept = {
            name: value for name, value in stored.items() if stored["auth"] and value is not None
        }
        known = {skill["remote_id"] or skill["id"]: skill for skill in kept.get("skills", ())}
        skills = [
            {"id": name, **known.get(name, {})}
            | skill.model_dump(mode="json", exclude_unset=True, exclude={"id"})
            for name, skill in self.skills.items()
        ]
        wanted = kept | {"url": url, "skills": skills} | entry
        updated = await self.mesh.call("PUT", self._entry_path, wanted)
        return list(updated["notes"])

    async def report(self, state: ReportedState = "up", *, ttl_s: float = REPORT_TTL_S) -> None:
        """Report the agent's health to the mesh.

        Args:
            state: `up`, `degraded`, `draining` or `down`. While draining, it refuses new work.
            ttl_s: How long the report holds unless it is repeated.
        """
        self._state, self._runner.draining = state, state == "draining"
        await self.mesh.call(
            "POST", "/v1/health", {"peer": self.id, "state": state, "ttl_s": ttl_s}
        )

    async def drain(self) -> None:
        """Take no new work, tell the mesh if it can be reached, and wait for running skills."""
        try:
            async with asyncio.timeout(DRAIN_REPORT_TIMEOUT_S):
                await self.report("draining")
        except (DelegationError, TimeoutError) as error:
            log.warning("The mesh was not told that %s is draining: %r", self.id, error)
        while self._runner.running:
            await asyncio.sleep(0.02)

    def lambda_handler(self, event: Any, context: Any) -> dict[str, Any]:
        """The handler of a Lambda function.

        Args:
            event: An envelope from a direct invocation, which IAM has checked, or an HTTP event.
            context: Lambda's context object.
        """
        return self._server.invoke(self, event, context)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._server.http(scope, receive, send, self._state)
        elif scope["type"] == "lifespan":
            await self._lifespan(receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        if self._server.lacks_secret:
            await send({"type": "lifespan.startup.failed", "message": NO_SECRET})
            return
        self._state, self._runner.draining = "up", False
        reporting = asyncio.create_task(self._register_and_report(self._url)) if self._url else None
        await send({"type": "lifespan.startup.complete"})
        await receive()
        if reporting:
            reporting.cancel()
            await self.drain()
        await self.mesh.close()
        await send({"type": "lifespan.shutdown.complete"})

    async def _register_and_report(self, url: str) -> None:
        """Register, then report health for ever.

        Both are repeated, because the mesh may start after the agent, and reports expire.
        """
        registered, pause_s = False, REGISTER_RETRY_S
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
