"""The keys of an agent's local runs, which the mesh never sees. They last as the process does."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from intentmesh.sdk.request import PreparedRequest
from intentmesh.sdk.results import Conflict, DelegationError, Unknown, failed
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import parse_envelope
from intentmesh_core.policy.users import bound_to, user_of

KEYS_KEPT = 10_000


class LocalKeys:
    """Any thread or event loop may use it."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[str, Future[Answer | None]]] = {}  # oldest first

    async def run_once(
        self, request: PreparedRequest, run: Callable[[], Awaitable[Answer | None]]
    ) -> Answer | None:
        """The outcome of the key's first run. A run that gives None did not start, and frees it."""
        envelope, ours = parse_envelope(load_json(request.body())), Future[Answer | None]()
        fingerprint = bound_to(user_of(envelope.auth.token), envelope.fingerprint())
        ours.set_running_or_notify_cancel()  # so that a repeat which stops waiting cannot cancel it
        first_fingerprint, first = self._runs.setdefault(request.key, (fingerprint, ours))
        if first_fingerprint != fingerprint:
            message = "This key was used for a different request. Use a new key."
            raise Conflict(failed("conflict", "key_reused", message), request.key)
        if first is not ours:
            answer = await asyncio.wrap_future(first)
            return answer and answer.model_copy(update={"replayed": True})
        if len(self._runs) > KEYS_KEPT:
            self._runs.pop(next(iter(self._runs)), None)
        try:
            answer = await run()
        except DelegationError as error:
            ours.set_exception(error)
            raise
        except BaseException:
            message = "The first run under this key was interrupted. It may have done its work."
            ours.set_exception(Unknown(failed("unknown", "no_outcome", message), request.key))
            raise
        if answer is None:
            self._runs.pop(request.key, None)
        ours.set_result(answer)
        return answer
