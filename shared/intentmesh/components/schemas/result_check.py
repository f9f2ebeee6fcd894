"""Checks results and payloads against their schemas, so that no schema can stall the mesh.

What is provably cheap runs at once. The rest goes to a few reused worker processes.
"""

import asyncio
import json
from typing import Any
from weakref import WeakValueDictionary

from pydantic_core import from_json, to_json

from intentmesh.components.worker_pool import WorkerPool
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import ResponseSchema
from intentmesh_core.model.errors import MeshError, invalid, too_large
from intentmesh_core.model.payloads.shapes import Shape
from intentmesh_core.model.payloads.unparsed import top_level

WORKERS = 4
WORKERS_PER_CALLER = 3
TIMEOUT_S = 10.0  # for a free worker, its start and its answer together
# A check gets this long even at the deadline, so that a result which came in time is not lost. It
# fits in the time that Lambda's handlers reserve to record the outcome.
GRACE_S = 1.0
ADMITTED_KEPT = 1024

_FIELD = "response_schema.json_schema"


class _Overrun(Exception):
    """A check ran past its time or memory."""


class _Unavailable(Exception):
    """No worker could run the check."""


class _CheckQueue:
    """One caller's checks against one schema. They run one at a time, in one worker at most."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.overruns = 0


class ResultChecker:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(WORKERS)
        self._workers = WorkerPool("intentmesh.components.schemas.check_worker")
        self._queues: WeakValueDictionary[tuple[str, Shape], _CheckQueue] = WeakValueDictionary()
        self._caller_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._admitted: set[int] = set()

    async def admit(
        self, schema: ResponseSchema, caller: str = "", left_s: float = TIMEOUT_S
    ) -> None:
        """Raise `MeshError` for a schema that cannot be used, before any work is sent."""
        shape = _shape(schema)
        if not shape.schema or hash(shape) in self._admitted:
            return
        if len(shape.schema.encode()) > limits.SCHEMA_BYTES:
            raise too_large(
                f"{_FIELD} is larger than the limit of {limits.SCHEMA_BYTES // 1024} KiB. Trim it."
            )
        # Skip the check after the deadline: nothing will be sent, but a replay must still work.
        if left_s <= 0:
            return
        try:
            if shape.is_cheap():
                fault = shape.fault()
            else:
                fault = await self._in_worker(shape, b"", caller, left_s)
        except _Overrun:
            raise too_large(f"{_FIELD} {_past_limit('compile')}") from None
        except _Unavailable:
            raise _checker_busy() from None
        if fault:
            raise invalid("bad_schema", f"{_FIELD} cannot be used. {fault}")
        if len(self._admitted) >= ADMITTED_KEPT:
            self._admitted.clear()
        self._admitted.add(hash(shape))

    async def check(
        self, schema: ResponseSchema, result: Any, caller: str = "", left_s: float = TIMEOUT_S
    ) -> str | None:
        """Return why the result does not fit, or None. One not checked within `left_s` fails."""
        shape = _shape(schema)
        if not shape.schema and shape.kind != "xml":  # one pass over the result at most
            return shape.mismatch(top_level(result))
        text = write_json(result)
        try:
            if shape.is_cheap(text):
                return shape.mismatch(from_json(text))  # a long decimal is checked as a double
            return await self._in_worker(shape, text, caller, left_s)
        except _Overrun:
            return f"The schema {_past_limit('check this result')}"
        except _Unavailable:
            return "The result could not be checked: no checker could run it in time."

    async def check_payload(self, schema: dict[str, Any], payload: Any, caller: str) -> str | None:
        """Return why the payload does not fit, or None. Raises `MeshError` if it is too busy."""
        shape, text = Shape("payload", to_json(schema).decode()), write_json(payload)
        if shape.passes_cheaply(text):  # as most do, though optional fields are written with anyOf
            return None
        try:
            if shape.is_cheap(text):
                return shape.mismatch(from_json(text))
            return await self._in_worker(shape, text, caller, TIMEOUT_S)
        except _Overrun:
            return f"The skill's input schema {_past_limit('check this payload')}"
        except _Unavailable:
            raise _checker_busy() from None

    async def close(self) -> None:
        await self._workers.close()

    async def _in_worker(
        self, shape: Shape, result: bytes, caller: str, left_s: float
    ) -> str | None:
        queue = self._queues.setdefault((caller, shape), _CheckQueue())
        caller_slots = self._caller_slots.setdefault(caller, asyncio.Semaphore(WORKERS_PER_CALLER))
        overruns = queue.overruns
        try:
            async with asyncio.timeout(min(max(left_s, GRACE_S), TIMEOUT_S)), queue.lock:
                if queue.overruns > overruns:  # a check ahead in the queue overran
                    raise _Overrun
                async with caller_slots, self._free:
                    job = b"%b\n%b\n" % (to_json(shape), result)
                    answer = await self._workers.run(job, asyncio.StreamReader.readline)
                if not answer:
                    queue.overruns += 1
                    raise _Overrun
        except OSError as error:  # a timeout, or a worker that cannot start
            raise _Unavailable from error
        found: str | None = json.loads(answer)
        return found


def _shape(schema: ResponseSchema) -> Shape:
    rules = schema.json_schema
    text = "" if rules is None else to_json(rules).decode()
    return Shape(schema.schema_type, text, schema.content_type)


def _checker_busy() -> MeshError:
    message = "No schema checker could run. Send the request again."
    return MeshError("no_route", "checker_busy", message, retry_after_s=1)


def _past_limit(task: str) -> str:
    return (
        f"needs more than the limit of {limits.SCHEMA_CHECK_S:g} s, or too much memory, to {task}. "
        "Simplify its patterns and references."
    )
