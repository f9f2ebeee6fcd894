"""Worker processes that run one module, take one job at a time over pipes, and are reused."""

import asyncio
import os
import signal
import sys
from asyncio import StreamReader
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_ENDED_BY_JOB = (signal.SIGALRM, signal.SIGABRT, signal.SIGSEGV)  # out of time, memory or stack


class WorkerPool:
    """Starts a worker whenever none is idle, so its user limits how many jobs run at once."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._idle: list[Process] = []

    async def run(self, job: bytes, read: Callable[[StreamReader], Awaitable[T]]) -> T | None:
        """Return what `read` makes of a worker's answer, or None if the job killed the worker.

        `read` returns something empty if the pipe ends. Raises `OSError` if no worker can start.
        """
        while True:
            reused = bool(self._idle)
            worker = self._idle.pop() if reused else await self._start()
            assert worker.stdin and worker.stdout
            try:
                with suppress(RuntimeError):  # uvloop raises this if the pipe has closed
                    worker.stdin.write(job)
                if answer := await read(worker.stdout):
                    self._idle.append(worker)
                    return answer
                if -await worker.wait() in _ENDED_BY_JOB:
                    return None
            except BaseException:
                await _kill(worker)
                raise
            if not reused:
                raise ChildProcessError("the worker did not start")

    async def close(self) -> None:
        while self._idle:
            await _kill(self._idle.pop())

    async def _start(self) -> Process:
        # Pass on sys.path, as Lambda adds a layer's folder to the path of its own process only.
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", self._module),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )


async def _kill(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate()
