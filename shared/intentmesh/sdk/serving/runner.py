"""Run one delegation on an agent's own skills, and say how it ended in the envelope protocol."""

import logging
from typing import Any, NamedTuple

from pydantic import ValidationError

from intentmesh.sdk.context import CURRENT, Context
from intentmesh.sdk.results import DelegationError, describe_errors
from intentmesh.sdk.serving.skills import Accepted, NotStarted, SkillError, SkillFunction
from intentmesh.sdk.tracing import skill_span
from intentmesh_core.model.decimals import write_json

log = logging.getLogger("intentmesh.agent")


class AgentResponse(NamedTuple):
    """An agent's answer. The mesh reads a 4xx as the caller's fault, and a 5xx as the agent's."""

    http: int
    fields: dict[str, Any]
    cause: Exception | None = None
    result: bytes | None = None  # serialized early, so that a failure to do so is the skill's

    def json(self) -> bytes:
        fields = write_json(self.fields)
        return b'%b,"result":%b}' % (fields[:-1], self.result) if self.result else fields


def error_response(http: int, message: str, cause: Exception | None = None) -> AgentResponse:
    return AgentResponse(http, {"status": "error", "error": message}, cause)


def rejected_response(message: str) -> AgentResponse:
    return AgentResponse(200, {"status": "rejected", "error": message})


class Runner:
    def __init__(self, expose_errors: bool) -> None:
        self.functions: dict[str, SkillFunction] = {}
        self.draining = False
        self.running: set[object] = set()
        self._expose_errors = expose_errors

    async def run(self, context: Context) -> AgentResponse:
        function = self.functions.get(context.envelope.intent or "")
        if function is None:
            return rejected_response(f"The agent has no skill {context.envelope.intent!r}.")
        if self.draining:
            return rejected_response("The agent is draining.")
        if context.seconds_left <= 0:
            return rejected_response("The deadline had passed on arrival, by the agent's clock.")
        outer, mark = CURRENT.set(context), object()
        self.running.add(mark)
        try:
            with skill_span(context):
                response = await self._call_skill(function, context)
        finally:
            self.running.discard(mark)
            CURRENT.reset(outer)
        if context.cost_usd is not None:
            response.fields["cost_usd"] = str(context.cost_usd)
        return response

    async def _call_skill(self, function: SkillFunction, context: Context) -> AgentResponse:
        try:
            try:
                arguments = function.arguments(context)
            except ValidationError as error:
                return error_response(
                    422, f"The payload does not fit. {describe_errors(error, 'payload')}", error
                )
            result = await function.run(arguments, context)
            if result is Accepted or isinstance(result, Accepted):
                return AgentResponse(202, {"status": "accepted"})
            return AgentResponse(
                200, {"status": "ok"}, result=write_json(result, inf_nan_mode="null")
            )
        except NotStarted as declined:
            return rejected_response(str(declined))
        except SkillError as failure:
            return error_response(200, str(failure), failure)
        except DelegationError as failure:
            # Answer 200, so that this agent's health is not affected. The mesh has already
            # counted the failure against the peer that caused it.
            summary = f"A call that it delegated ended as `{failure.status}` ({failure.code})"
            summary += ", and may have run" if failure.status in ("unknown", "in_progress") else ""
            return error_response(200, self._log_failure(summary, failure, context), failure)
        except Exception as failure:
            return error_response(
                500, self._log_failure("The skill failed", failure, context), failure
            )

    def _log_failure(self, summary: str, failure: Exception, context: Context) -> str:
        """Log a failure and return the caller's message.

        By default that leaves out the exception's text, which may hold a secret.
        """
        envelope = context.envelope
        log.error("%s failed for %s", envelope.intent, envelope.request_id, exc_info=failure)
        if self._expose_errors:
            return f"{summary}: {type(failure).__name__}: {failure}"
        return f"{summary}. The agent's log has the cause, under this request's id."
