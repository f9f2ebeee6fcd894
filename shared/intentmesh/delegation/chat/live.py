"""Follows a delegation's output for the chat client that started it."""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from intentmesh.components.ledger.runs import Run
from intentmesh.delegation.request import RequestContext
from intentmesh.mesh import Mesh
from intentmesh.ports.alarm import Alarm
from intentmesh_core.delivery.events import Delta
from intentmesh_core.model.answer import Answer
from intentmesh_core.text.chat import Json


class LiveOutput:
    """Runs `start`, as `events.stream` does, and also gives a model's output that is not text."""

    def __init__(
        self,
        mesh: Mesh,
        context: RequestContext,
        start: Callable[[RequestContext], Coroutine[Any, Any, Answer]],
    ) -> None:
        self._clock, self._alarm = mesh.clock, Alarm(mesh.clock)
        self._run: Run | None = None
        self._last_id = 0
        self.answering = mesh.background.spawn(start(replace(context, listener=self._listen)))
        self.answering.add_done_callback(self._alarm.ring)

    def _listen(self, run: Run) -> None:
        self._run = run
        run.readers.add(self._alarm)
        run.follow()

    @property
    def has_begun(self) -> bool:
        return bool(self._run and (self._run.log.has_text or self._run.fragments))

    @property
    def answer_so_far(self) -> Answer | None:
        if self.answering.done() and not self.answering.exception():
            return self.answering.result()
        return self._run.view().record.answer if self._run else None

    async def until_begun(self, seconds: float) -> None:
        """Wait for the first output or the answer, but no longer than `seconds`."""
        until = self._clock.now() + seconds
        while not (self.has_begun or self.answering.done()) and self._clock.now() < until:
            await self._alarm.wait(until)

    async def next(self) -> tuple[list[Json], str] | None:
        """The fragments and the text that have come since the last call. None at the end."""
        while True:
            run = self._run
            events = run.log.after(self._last_id) if run and run.log.last_id > self._last_id else ()
            if run and (events or run.fragments):
                fragments, run.fragments, text = run.fragments, [], ""
                for id, data in events:
                    self._last_id = id
                    if type(data) is Delta:
                        text += data.text
                return fragments, text
            if self.answering.done():
                return None
            await self._alarm.wait()
