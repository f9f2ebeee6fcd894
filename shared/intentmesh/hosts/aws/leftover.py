"""What an instance has left to do once it has answered: slow work, late results and writes."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from intentmesh.hosts.aws.telemetry import CloudTelemetry
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable

FLUSH_S = 3.0
METRICS_EVERY_S = 10.0
SAVE_PAUSES_S = (0, 1, 2, 4, 8)  # before each try to store an outcome that the store did not take


def has_leftover(mesh: Mesh) -> bool:
    return bool(_running(mesh)) or mesh.ledger.has_unsaved_outcome


async def flush(mesh: Mesh, within_s: float = FLUSH_S) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(mesh.background.flush(), within_s)


async def finish(mesh: Mesh, telemetry: CloudTelemetry) -> None:
    """Return when the process may be frozen. Each piece of work ends before the invocation must."""
    while True:
        while tasks := _running(mesh):
            await asyncio.wait(tasks, timeout=METRICS_EVERY_S)
            telemetry.flush()
        await flush(mesh)
        await _save_outcomes(mesh)
        telemetry.flush()
        if not _running(mesh):
            return


def _running(mesh: Mesh) -> list[asyncio.Task[None]]:
    return [task for task in mesh.runs.tasks if not task.done()]


async def _save_outcomes(mesh: Mesh) -> None:
    """Try again now, as a caller polls the store and this instance may never run again."""
    for pause_s in SAVE_PAUSES_S:
        if not mesh.ledger.has_unsaved_outcome:
            return
        await asyncio.sleep(pause_s)
        with suppress(StoreUnavailable):
            await mesh.ledger.save_pending()


class LeftoverThread:
    """Runs an instance's event loop after the handler has returned, until `finish` is done."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        mesh: Mesh,
        telemetry: CloudTelemetry,
        on_done: Callable[[], None],
    ) -> None:
        self._loop, self._mesh, self._telemetry, self._on_done = loop, mesh, telemetry, on_done
        self._finishing: asyncio.Task[None] | None = None
        self._running: tuple[threading.Thread, asyncio.Future[None]] | None = None

    def start(self) -> None:
        if self._finishing is None or self._finishing.done():
            self._finishing = self._loop.create_task(finish(self._mesh, self._telemetry))
        paused = self._loop.create_future()
        thread = threading.Thread(target=self._run, args=(self._finishing, paused), daemon=True)
        self._running = thread, paused
        thread.start()

    def pause(self) -> None:
        """Give the loop back. Its tasks go on in whichever thread runs it next.

        Lambda sends no event while the thread runs, but an emulator may.
        """
        if self._running:
            (thread, paused), self._running = self._running, None
            self._loop.call_soon_threadsafe(paused.set_result, None)
            thread.join()

    def _run(self, finishing: asyncio.Task[None], paused: asyncio.Future[None]) -> None:
        try:
            either = asyncio.wait([finishing, paused], return_when=asyncio.FIRST_COMPLETED)
            self._loop.run_until_complete(either)
            if finishing.done():
                finishing.result()
        except Exception as error:
            self._telemetry.fault(error)
        finally:
            self._on_done()
