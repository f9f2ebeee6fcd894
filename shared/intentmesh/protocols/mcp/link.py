"""How messages travel to one MCP server and back: the interface that each medium implements."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Reply
from intentmesh.protocols.credentials import SentCredentials
from intentmesh.protocols.jsonrpc import RpcError
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.envelope import Envelope

Message = dict[str, Any]
# Takes a request or a notification from the server. It never waits or raises.
Receiver = Callable[[Message], None]


class BadStatus(Exception):
    """A status other than 2xx, which is not the answer of the method that was called."""

    def __init__(self, status: int, reply: Reply) -> None:
        self.status, self.reply = status, reply


class SessionExpired(BadStatus):
    """The server refused the request's session, revision or headers, so no method ran."""


FAILURES = (RpcError, BadStatus, HttpFailure)
Failure = RpcError | BadStatus | HttpFailure


class RequestScope(NamedTuple):
    """On whose behalf a message is sent, which decides its credentials."""

    peer: Peer
    catalogue: Catalogue
    envelope: Envelope | None = None


class Link(ABC):
    """One session's way to its server."""

    # Whether each request is an HTTP request of its own, which closing its connection can end.
    is_streamable_http = False

    def __init__(self, context: RequestScope, sent: SentCredentials) -> None:
        self.context = context  # the latest, for messages that are part of no call
        self.receiver: Receiver = lambda _: None  # for messages that are part of no call
        self._sent = sent
        self.ended: HttpFailure | None = None  # why no more can be sent
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def secrets(self) -> tuple[str, ...]:
        """What to redact from all that the server says."""
        return self._sent.all

    @abstractmethod
    def request(
        self,
        message: Message,
        context: RequestScope,
        headers: Mapping[str, str],
        timeout_s: float,
        receiver: Receiver,
    ) -> asyncio.Future[Any]:
        """Send a request, and return the future of its response, or of one of `FAILURES`.

        `receiver` gets the messages that the medium ties to this request. The caller enforces its
        own time limit, by cancelling the future.
        """

    @abstractmethod
    async def post(self, message: Message, headers: Mapping[str, str]) -> None:
        """Send a notification or a response. Raises one of `FAILURES`."""

    async def listen(self, headers: Mapping[str, str]) -> None:  # noqa: B027 (most always listen)
        """Begin to pass the server's own messages to `receiver`."""

    def explained(self, cause: str) -> str:
        """Add what is known of the server to the cause of a failed start."""
        return cause

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` until it ends or the link is closed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self, headers: Mapping[str, str]) -> None:
        """End the session at the server, and release everything. It never raises."""
        self.ended = self.ended or HttpFailure("lost", "The mesh closed the session.")
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class DuplexLink(Link):
    """A link whose responses all come on one stream, and are matched to requests by id."""

    def __init__(self, context: RequestScope, sent: SentCredentials) -> None:
        super().__init__(context, sent)
        # Ids are compared as text, since some servers answer the id 1 with "1".
        self._pending: dict[str, asyncio.Future[Any]] = {}

    def _expect(self, message: Message) -> asyncio.Future[Any]:
        key, response = str(message["id"]), asyncio.get_running_loop().create_future()
        if self.ended:
            response.set_exception(SessionExpired(0, Reply("refused", message=self.ended.message)))
        else:
            self._pending[key] = response
            response.add_done_callback(lambda _: self._pending.pop(key, None))
        return response

    def _deliver(self, message: Message) -> bool:
        """Pass on a message from the server, and return whether a request was waiting for it."""
        if "method" in message:
            self.receiver(message)
            return False
        response = self._pending.get(str(message.get("id")))
        # A server that could not read a request has no id to repeat in its error.
        if message.get("id") is None and "error" in message and len(self._pending) == 1:
            [response] = self._pending.values()
        if response is None or response.done():
            return False
        response.set_result(message)
        return True

    def _end(self, cause: HttpFailure) -> None:
        self.ended = self.ended or cause
        for response in self._pending.values():
            fail(response, self.ended)

    async def close(self, headers: Mapping[str, str]) -> None:
        self._end(HttpFailure("lost", "The mesh closed the session."))
        await super().close(headers)


def fail(response: asyncio.Future[Any], error: Exception) -> None:
    if not response.done():
        response.set_exception(error)


def messages_in(data: Any) -> list[Message]:
    """The messages in one JSON value. Revision 2025-03-26 allows a batch of them."""
    return [one for one in (data if isinstance(data, list) else [data]) if isinstance(one, dict)]
