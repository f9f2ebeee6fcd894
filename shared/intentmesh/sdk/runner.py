"""Run one delegation on an agent's own skills, and say how it ended in the envelope protocol."""

import logging
from typing import Any, NamedTuple

from pydantic import ValidationError

from intentmesh.sdk.context import CURRENT, Context
from intentmesh.sdk.results import DelegationError, faults
from intentmesh.sdk.skills import Accepted, NotStarted, SkillError, SkillFunction
from intentmesh_core.model.decimals import write_json

log = logging.getLogger("intentmesh.agent")


class Ending(NamedTuple):
    """The mesh reads a 4xx as the caller's fault, and a 5xx as the agent's."""

    http: int
    fields: dict[str, Any]
    cause: Exception | None = None
    result: bytes | None = None  # as JSON already: failing to write it is a failure of the skill

    def json(self) -> bytes:
        fields = write_json(self.fields)
        return b'%b,"result":%b}' % (fields[:-1], self.result) if self.result else fields


def error(http: int, message: str, cause: Exception | None = None) -> Ending:
    return Ending(http, {"status": "error", "error": message}, cause)


def rejection(message: str) -> Ending:
    return Ending(200, {"status": "rejected", "error": message})


class Runner:
    def __init__(self, expose_errors: bool) -> None:
        self.functions: dict[str, SkillFunction] = {}
        self.draining = False
        self.running: set[object] = set()
        self._expose_errors = expose_errors

    async def run(self, context: Context) -> Ending:
        function = self.functions.get(context.envelope.intent or "")
        if function is None:
            return rejection(f"The agent has no skill {context.envelope.intent!r}.")
        if self.draining:
            return rejection("The agent is draining.")
        if context.seconds_left <= 0:
            return rejection("The deadline had passed on arrival, by the agent's clock.")
        outer, mark = CURRENT.set(context), object()
        self.running.add(mark)
        try:
            ending = await self._attempt(function, context)
        finally:
            self.running.discard(mark)
            CURRENT.reset(outer)
        if context.cost_usd is not None:
            ending.fields["cost_usd"] = str(context.cost_usd)
        return ending

    async def _attempt(self, function: SkillFunction, context: Context) -> Ending:
        try:
            try:
                arguments = function.arguments(context)
            except ValidationError as fault:
                return error(422, f"The payload does not fit. {faults(fault, 'payload')}", fault)
            result = await function.run(arguments)
            if result is Accepted or isinstance(result, Accepted):
                return Ending(202, {"status": "accepted"})
            return Ending(200, {"status": "ok"}, result=write_json(result, inf_nan_mode="null"))
        except NotStarted as refusal:
            return rejection(str(refusal))
        except SkillError as failure:
            return error(200, str(failure), failure)
        except DelegationError as failure:
            # The failure is another's, and the mesh has already held it against them.
            said = f"A call that it delegated ended as `{failure.status}` ({failure.code})"
            said += ", and may have run" if failure.status in ("unknown", "in_progress") else ""
            return error(200, self._logged(said, failure, context), failure)
        except Exception as failure:
            return error(500, self._logged("The skill failed", failure, context), failure)

    def _logged(self, said: str, failure: Exception, context: Context) -> str:
        """An exception's text may hold anything, so by default only the agent's log gets it."""
        envelope = context.envelope
        log.error("%s failed for %s", envelope.intent, envelope.request_id, exc_info=failure)
        if self._expose_errors:
            return f"{said}: {type(failure).__name__}: {failure}"
        return f"{said}. The agent's log has the cause, under this request's id."
