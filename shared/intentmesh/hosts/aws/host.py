"""What every function shares: one mesh and one event loop that live as long as the instance."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from intentmesh.aws import clients
from intentmesh.components.backlog.share import WorkerShare
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh.hosts.aws.telemetry import CloudTelemetry
from intentmesh.ports.storage import StoreUnavailable

Event = dict[str, Any]

FLUSH_S = 3.0
_ANSWER_S = 1.0  # kept back from the invocation, to hand the answer to Lambda


class InvocationFailed(Exception):
    """Tells Lambda to deliver the event again. The cause is in the log."""


class Host:
    def __init__(self, function: str) -> None:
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
        # Create the clients now: every event needs them, and Lambda gives start-up more CPU.
        clients.client("dynamodb")
        clients.client("s3")

    @contextmanager
    def invocation(self, context: Any) -> Iterator[None]:
        """Wrap one invocation, and flush writes and metrics before Lambda freezes the process."""
        asyncio.set_event_loop(self.loop)
        self.telemetry.begin(context)
        try:
            yield
        finally:
            flush_timeout_s = min(FLUSH_S, seconds_left(context) - _ANSWER_S)
            with suppress(TimeoutError):
                self.loop.run_until_complete(
                    asyncio.wait_for(self.mesh.background.flush(), flush_timeout_s)
                )
            self.telemetry.flush()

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


def seconds_left(context: Any) -> float:
    return float(context.get_remaining_time_in_millis()) / 1000
