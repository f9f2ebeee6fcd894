"""The event loop of the fault simulation. Its order of events depends on nothing outside it."""

import asyncio
from itertools import count
from random import Random
from unittest.mock import patch


class NumberedTask(asyncio.Task):
    """Hashed by its number instead of its address, so a set of tasks has a repeatable order."""

    def __init__(self, loop, coroutine, **options):
        self.number = next(loop.task_numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self.number


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Its time passes only when `elapsed_s` is raised, and it runs a thread's work at once."""

    def __init__(self):
        super().__init__()
        self.elapsed_s, self.task_numbers = 0.0, count()
        self.set_task_factory(NumberedTask)

    def time(self):
        return self.elapsed_s

    def run_in_executor(self, executor, function, *args):
        async def call():
            return function(*args)

        return self.create_task(call())

    async def until_idle(self):
        """Return once every other task is waiting."""
        await asyncio.sleep(0)
        while self._ready:
            await asyncio.sleep(0)


class InstantLog:
    """Stands in for the state file's flushes and checkpoints, which run in a thread."""

    is_checkpointing = False

    def __init__(self, *_):
        pass

    async def flush(self):
        await asyncio.sleep(0)

    def start_flush(self):
        return self.flush

    async def wait_for_checkpoint(self):
        pass

    def committed(self):
        pass

    def close(self):
        pass


def run_seeded(seed, main):
    """Run the coroutine `main` on a new simulated loop, with seeded ids and tokens."""
    with (
        patch("os.urandom", Random(f"tokens {seed}").randbytes),
        patch("intentmesh.storage.sqlite_file.WriteAheadLog", InstantLog),
        asyncio.Runner(loop_factory=SimulatedLoop) as runner,
    ):
        return runner.run(main)
