"""What every function shares: one mesh and one event loop that live as long as the instance."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from intentmesh.aws import clients
from intentmesh.components.backlog.share import WorkerShare
from intentmesh.hosts.aws import leftover
from intentmesh.hosts.aws.extension import Extension
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh.hosts.aws.telemetry import CloudTelemetry
from intentmesh.ports.storage import StoreUnavailable

Event = dict[str, Any]

RECORD_S = 20  # kept back from the invocation, to store the outcome and post the callback
_ANSWER_S = 1.0  # kept back from the invocation, to hand the answer to Lambda


class InvocationFailed(Exception):
    """Tells Lambda to deliver the event again. The cause is in the log."""


class Host:
    def __init__(self, function: str, *, delivers: bool = False) -> None:
        """A function that `delivers` has work that can go on after its response."""
        settings = StackSettings.from_environment()
        self.settings = settings
        self.telemetry = CloudTelemetry(
            function=function, stack=settings.stack, event_bus=settings.event_bus
        )
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.mesh = settings.open_mesh(self.telemetry)
        if workers := os.environ.get("INTENTMESH_WORKERS"):
            self.mesh.dispatcher.share = WorkerShare(int(workers))
            self.mesh.runs.shared_listeners = int(workers)
        self.extension = Extension(self.telemetry)
        if delivers:
            self.extension.register()
        self.leftover = leftover.LeftoverThread(
            self.loop, self.mesh, self.telemetry, self.extension.release
        )
        # Create the clients now: every event needs them, and Lambda gives start-up more CPU.
        clients.client("dynamodb")
        clients.client("s3")

    @contextmanager
    def invocation(self, context: Any) -> Iterator[None]:
        """Wrap one invocation, so that Lambda freezes the process only when nothing is left."""
        self.leftover.pause()
        self.extension.hold(context.aws_request_id)
        asyncio.set_event_loop(self.loop)
        self.telemetry.begin(context.aws_request_id)
        try:
            yield
        finally:
            if not self._goes_on():
                self.loop.run_until_complete(self._before_response(context))
            self.telemetry.flush()
            if self._goes_on():
                self.leftover.start()
            else:
                self.extension.release()

    def _goes_on(self) -> bool:
        return self.extension.can_hold and leftover.has_leftover(self.mesh)

    async def _before_response(self, context: Any) -> None:
        if tasks := self.mesh.runs.tasks:  # only if Lambda has refused the extension
            await asyncio.wait(tasks)
        await leftover.flush(self.mesh, min(leftover.FLUSH_S, seconds_left(context) - _ANSWER_S))

    def run(self, work: Awaitable[object], context: Any) -> None:
        """Handle an event that Lambda delivers again if this raises."""
        with self.invocation(context):
            if not self.loop.run_until_complete(self._succeeds(work)):
                raise InvocationFailed

    def run_batch(
        self, event: Event, context: Any, handle: Callable[[Event], Awaitable[object]]
    ) -> Event:
        """Handle SQS messages concurrently, and list those that SQS must deliver again.

        Powertools' batch utility would add 0.2 s to each cold start, and run a loop of its own.
        """
        records = event["Records"]
        with self.invocation(context):
            handled = self.loop.run_until_complete(
                asyncio.gather(*(self._succeeds(handle(record)) for record in records))
            )
        return {
            "batchItemFailures": [
                {"itemIdentifier": record["messageId"]}
                for record, succeeded in zip(records, handled, strict=True)
                if not succeeded
            ]
        }

    async def _succeeds(self, work: Awaitable[object]) -> bool:
        try:
            await work
        except StoreUnavailable as error:
            self.telemetry.log("store_unavailable", level="error", cause=str(error))
        except Exception as error:
            self.telemetry.fault(error)
        else:
            return True
        return False


def work_seconds(left_s: float) -> float:
    """How much of an invocation's remaining time its work may take."""
    return left_s - min(RECORD_S, left_s / 4)


def seconds_left(context: Any) -> float:
    return float(context.get_remaining_time_in_millis()) / 1000
