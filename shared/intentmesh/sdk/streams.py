"""A delegation's output as it is written. It is read on the SDK's loop, and iterated on any."""

import asyncio
import queue
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, Self

from pydantic import TypeAdapter

from intentmesh.net.sse import ServerEvent
from intentmesh.sdk import loop
from intentmesh.sdk.results import Result, T, result_of
from intentmesh_core.delivery.events import AttemptStarted, Delta, Progress
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import load_json

StreamEvent = AttemptStarted | Progress | Delta


class Feed:
    """The events that have arrived, and the place from which a new connection goes on."""

    def __init__(self, request_id: str) -> None:
        self.request_id = request_id
        self.last_id: str | None = None
        self.events: queue.SimpleQueue[StreamEvent | None] = queue.SimpleQueue()  # None ends it
        self.wake: Callable[[], object] | None = None  # set while an async reader waits

    def take(self, event: ServerEvent) -> None:
        """Take any event but `answer`. Raises `ValueError` if its data is malformed."""
        match event.name, load_json(event.data.encode()):
            case "delta", {"text": str(text)}:
                self.put(Delta(text))
            case "progress", data:
                self.put(Progress.model_validate(data))
            case "attempt", data:
                attempt = AttemptStarted.model_validate(data)
                self.request_id = attempt.request_id or self.request_id
                self.put(attempt)
        self.last_id = event.id

    def put(self, event: StreamEvent | None) -> None:
        self.events.put(event)
        if wake := self.wake:
            self.wake = None
            with suppress(RuntimeError):  # the reader's loop has closed
                wake()


class Stream(Generic[T]):
    """Iterate over it, with `for` or `async for`, to get the output's text piece by piece.

    The request is sent when iteration begins. If the delegation fails, iteration raises its
    `DelegationError`, so a loop that ends normally has seen a whole answer. A lost connection is
    made again, with no gap and no repeat. Closing the stream does not stop the work: `cancel` does.
    """

    def __init__(
        self,
        read: Callable[[Feed], Coroutine[Any, Any, Answer]],
        request_id: str,
        key: str | None,
        returns: TypeAdapter[T] | None,
    ) -> None:
        self._read, self._key, self._returns = read, key, returns
        self._feed = Feed(request_id)
        self._reading: Future[Answer] | None = None
        self._pieces: list[str] = []
        self._result: Result[T] | None = None

    @property
    def request_id(self) -> str:
        """The id to `cancel` or `follow` the delegation by."""
        return self._feed.request_id

    @property
    def result(self) -> Result[T]:
        """The whole result, once iteration has ended."""
        if self._result is None:
            raise RuntimeError("The stream has no result yet. Iterate over it to its end first.")
        return self._result

    def __iter__(self) -> Iterator[str]:
        return (event.text for event in self.events() if isinstance(event, Delta))

    def __aiter__(self) -> AsyncIterator[str]:
        return (event.text async for event in self.aevents() if isinstance(event, Delta))

    def events(self) -> Iterator[StreamEvent]:
        """Iterate over every event: `AttemptStarted`, `Progress` and `Delta`."""
        self._start()
        while (event := self._feed.events.get()) is not None:
            yield self._noted(event)
        yield from self._end()

    async def aevents(self) -> AsyncIterator[StreamEvent]:
        """As `events`, for `async for`."""
        self._start()
        feed, own_loop, arrived = self._feed, asyncio.get_running_loop(), asyncio.Event()
        while True:
            while feed.events.empty():
                arrived.clear()
                feed.wake = lambda: own_loop.call_soon_threadsafe(arrived.set)
                if feed.events.empty():  # one may have come before `wake` was set
                    await arrived.wait()
            if (event := feed.events.get()) is None:
                break
            yield self._noted(event)
        for event in self._end():
            yield event

    def close(self) -> None:
        """Stop listening. A stream that nothing refers to any more is closed too."""
        if self._reading:
            self._reading.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        if self._reading is None:
            feed = self._feed  # the background loop must not refer to `self`
            self._reading = loop.start(self._read(feed))
            self._reading.add_done_callback(lambda _: feed.put(None))
            weakref.finalize(self, self._reading.cancel)

    def _noted(self, event: StreamEvent) -> StreamEvent:
        if isinstance(event, Delta):
            self._pieces.append(event.text)
        return event

    def _end(self) -> Iterator[Delta]:
        """Raise the failure, or give the text that only the answer has, as after a replay."""
        self._feed.put(None)  # so that a further iteration ends too
        if self._reading is None or self._reading.cancelled():
            raise RuntimeError("The stream was closed before it ended. `follow` its request_id.")
        answer = self._reading.result()
        self._result = result_of(answer, self._key, self._returns)
        seen = "".join(self._pieces)
        if isinstance(whole := answer.result, str) and whole != seen and whole.startswith(seen):
            self._pieces = [whole]
            yield Delta(whole[len(seen) :])
