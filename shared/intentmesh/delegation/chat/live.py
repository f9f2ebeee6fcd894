"""Follows a delegation's output for the chat client that started it."""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from intentmesh.components.ledger.runs import PassOn, Reader, Run
from intentmesh.delegation.request import RequestContext
from intentmesh.mesh import Mesh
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
        self._clock, self._reader = mesh.clock, Reader(mesh.clock)
        self._run: Run | None = None
        self.answering = mesh.background.spawn(start(replace(context, listener=self._listen)))
        self.answering.add_done_callback(self._reader.ring)

    def _listen(self, run: Run) -> None:
        self._run = run
        run.readers.add(self._reader)
        run.follow()

    @property
    def has_begun(self) -> bool:
        return bool(self._run and (self._run.log.has_text or self._run.fragments))

    @property
    def text(self) -> str:
        """All the text so far."""
        return self._run.log.text if self._run else ""

    @property
    def answer_so_far(self) -> Answer | None:
        if self.answering.done() and not self.answering.exception():
            return self.answering.result()
        return self._run.view().record.answer if self._run else None

    async def until_begun(self, seconds: float) -> None:
        """Wait for the first output or the answer, but no longer than `seconds`."""
        until = self._clock.now() + seconds
        while not (self.has_begun or self.answering.done()) and self._clock.now() < until:
            await self._reader.wait(until)

    async def next(self, pass_on: PassOn | None = None) -> tuple[list[Json], str] | None:
        """The fragments and the text that have come since the last call. None at the end.

        Text that comes during the wait goes to `pass_on` instead, if that takes it.
        """
        reader = self._reader
        reader.pass_on = pass_on
        while True:
            run = self._run
            events = run.log.after(reader.last_id) if run else ()
            if run and (events or run.fragments):
                fragments, run.fragments, text = run.fragments, [], ""
                for id, data in events:
                    reader.last_id = id
                    if type(data) is Delta:
                        text += data.text
                return fragments, text
            if self.answering.done():
                return None
            await reader.wait()
