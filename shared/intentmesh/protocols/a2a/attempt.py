"""One attempt at an A2A peer: send a message, follow its task, and cancel it if need be.

The task is read from the message's stream where the agent has one. Otherwise, and once a stream
has broken, it is polled, and subscribed to again if the agent allows that.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import replace

from intentmesh.ports.transport import STOP_S, Call, Reply
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.a2a.outgoing import send_params
from intentmesh.protocols.a2a.replies import TaskSnapshot, reply_to
from intentmesh.protocols.a2a.rpc import RequestFailed, RpcClient, as_request_failure
from intentmesh.protocols.a2a.task_draft import TaskDraft
from intentmesh.protocols.a2a.updates import ArtifactUpdate, StatusUpdate, Update
from intentmesh.protocols.a2a.wire import ERRORS, INTERRUPTED, RUNNING, Malformed
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh_core.model.conversation import PeerIds, ReplyDetails
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

# The time reserved at the end of an attempt to cancel its task. It is at most a fifth of the whole.
CANCEL_RESERVE_S = 0.25
MAX_POLL_INTERVAL_S = 2.0
POLL_TIMEOUT_S = 10.0
QUIET_S = 10.0  # a task is also polled when its stream has had no event for this long
MAX_UNREADABLE_POLLS = 6  # after this many in a row, the task counts as lost

_NOT_OVER = (*RUNNING, "unknown")
_STREAM_ENDED = Reply("lost", message="The event stream ended before the task did.")


class A2aAttempt:
    def __init__(self, client: RpcClient, call: Call, ids: PeerIds, *, streams: bool) -> None:
        """`ids` names the task to continue, if any. `streams` is whether the agent offers that."""
        self._client, self._call = client, call
        self._clock = client.channel.http.clock
        self._deadline = client.channel.deadline
        self._give_up_at = self._deadline - min(CANCEL_RESERVE_S, call.timeout_s / 5)
        self._task, self._context = ids.task_id, ids.context_id
        self._may_have_begun = ids.task_id is not None
        self._is_reported = False  # whether the peer has shown that it has this request's work
        self._has_snapshot = False
        self._is_quiet = False  # whether the stream has had no event since it was last checked
        self._output = PeerOutput(call.observer, ())
        self._draft = TaskDraft(self._output)
        self.streams = streams
        self.cannot_be_polled = False

    async def send(self, *, blocking: bool) -> Reply:
        return await self._stoppable(self._send(blocking=blocking))

    async def resume(self) -> Reply:
        self._is_reported = True
        return await self._stoppable(self._follow("It took the task, then could not show it."))

    async def check(self) -> Reply | None:
        """Read the task once. Returns None if it is running, or cannot be read."""
        with suppress(RequestFailed):
            return await self._take_snapshot(await self._get(self._deadline))
        return None

    async def _stoppable(self, work: Awaitable[Reply]) -> Reply:
        """Cancel the peer's task too, if the mesh cancels this attempt in order to stop it."""
        try:
            return await work
        except asyncio.CancelledError:
            if self._call.observer.stopping and self._task:
                self._deadline = self._clock.now() + STOP_S * 0.9
                snapshot = await self._cancel()
                if snapshot and snapshot.state == "completed":
                    with suppress(RequestFailed):
                        if reply := await self._take_snapshot(snapshot):
                            return reply
            raise

    async def _send(self, *, blocking: bool) -> Reply:
        if self.streams and (reply := await self._send_streaming()):
            return reply
        # Send a new message without blocking, to learn the task's id in time to cancel it. Block
        # on a follow-up: its id is known, and a poll could show the state from before it arrived.
        params = send_params(
            self._call, self._client.version, blocking=blocking or bool(self._task)
        )
        try:
            deadline = self._give_up_at if self._task else self._deadline
            reply = await self._take_snapshot(await self._client.request("send", params, deadline))
        except RequestFailed as failure:
            if self._task and failure.reply.outcome == "timeout":
                return await self._give_up(failure.reply)
            return failure.reply
        return reply or await self._follow("It took the task, then could not show it.")

    async def _send_streaming(self) -> Reply | None:
        """Returns None if the agent turns out not to stream, and so has not taken the message."""
        params = send_params(self._call, self._client.version, blocking=True)
        try:
            async with self._client.updates("stream", params, self._give_up_at) as updates:
                is_over = await self._take_all(updates)
            if is_over:
                return await self._reply()
            ending = _STREAM_ENDED
        except RequestFailed as failure:
            ending = failure.reply
            if not self._is_reported and _refuses_streaming(failure):
                self.streams = False
                return None
        if not self._task or not (self._is_reported or ending.outcome == "timeout"):
            return ending
        if ending.outcome == "lost":
            return await self._follow(f"{ending.message} Its task could not be read after that.")
        if not OUTCOME_TRAITS[ending.outcome].started:  # too late: the peer has shown a task
            ending = replace(ending, outcome="error")
        return await self._give_up(ending)

    async def _take_all(self, updates: AsyncIterator[Update]) -> bool:
        """Take in a stream. Returns whether the task has ended, or has stopped to ask."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                watching = asyncio.create_task(self._end_if_stalled(limit))
                try:
                    return await self._take_until_over(updates)
                finally:
                    watching.cancel()
        return False

    async def _end_if_stalled(self, limit: asyncio.Timeout) -> None:
        """End a quiet stream whose task is over. A gateway may drop an idle one without a word."""
        while True:
            self._is_quiet = True
            await self._clock.sleep(QUIET_S)
            if self._is_quiet and self._is_reported and self._task:
                with suppress(RequestFailed):
                    state = (await self._get(self._give_up_at)).state
                    # Until a follow-up is seen working, its task may still show the old question.
                    may_be_old = self._call.details.task_id and self._draft.state != "working"
                    if state not in _NOT_OVER and not (may_be_old and state in INTERRUPTED):
                        limit.reschedule(0)
                        return

    async def _take_until_over(self, updates: AsyncIterator[Update]) -> bool:
        is_over = False
        async for update in updates:
            self._is_quiet = False
            # A follow-up's stream may open with the task as it was, still waiting for input.
            is_old = (
                isinstance(update, TaskSnapshot)
                and update.state in INTERRUPTED
                and bool(self._task)
                and not self._is_reported
            )
            self._take(update, is_old=is_old)
            if isinstance(update, ArtifactUpdate):
                is_over = False
                continue
            is_over = update.state not in _NOT_OVER
            # A stream may stay open during a sign-in, for which the caller needs the question.
            more_to_come = isinstance(update, StatusUpdate) and update.more_to_come
            may_change = more_to_come and update.state in ("input-required", "failed")
            if is_over and not (is_old or may_change):
                break
        return is_over

    def _take(self, update: Update, *, is_old: bool = False) -> None:
        if update.task and self._task not in (None, update.task) and self._is_reported:
            raise Malformed("result: must be about the task that the stream began with.")
        self._output.watch_for(self._client.credentials)
        self._task, self._context = update.task or self._task, update.context or self._context
        if not (self._is_reported or is_old):
            self._is_reported = True
            if self._task and (isinstance(update, ArtifactUpdate) or update.state in _NOT_OVER):
                ids = PeerIds(task_id=self._task, context_id=self._context)
                self._call.observer.task_started(ids)
        if isinstance(update, ArtifactUpdate):
            self._draft.take_artifact(update)
        elif isinstance(update, StatusUpdate):
            self._draft.take_status(update)
        elif update.task is None and self._has_snapshot:  # a message that closes a task's stream
            self._draft.take_status(StatusUpdate(*update[:4], {}, more_to_come=False))
        else:
            self._task = update.task
            # A task that was under way has the chunks of its stream as separate parts.
            self._draft.take_snapshot(update, join=self.streams and self._may_have_begun)
            self._has_snapshot = True

    async def _take_snapshot(self, snapshot: TaskSnapshot) -> Reply | None:
        """Take in the whole task. Return the reply, or None while it is running."""
        with as_request_failure():
            self._take(snapshot)
        return None if snapshot.state in _NOT_OVER else await self._reply()

    async def _reply(self) -> Reply:
        call, draft = self._call, self._draft
        if call.details.task_id and not self._has_snapshot:  # fetch the earlier turns' artifacts
            with suppress(RequestFailed), as_request_failure():
                if (whole := await self._get(self._deadline)).state == draft.state:
                    self._take(whole)
        snapshot = draft.finish(self._task, self._context)
        is_empty = not (snapshot.message or snapshot.artifacts)
        if is_empty and self._task and snapshot.state in ("completed", *INTERRUPTED):
            with suppress(RequestFailed):  # some agents answer only in the history
                whole = await self._get(self._deadline, history=1)
                snapshot = snapshot._replace(message=whole.message, artifacts=whole.artifacts)
        return reply_to(
            snapshot,
            full_result=bool(call.details.a2a_message) and not call.envelope.response_schema,
            never_started=not (self._may_have_begun or draft.has_begun),
            # The schema is not kept with an outcome, so a later result could not be checked.
            can_go_on=not call.envelope.response_schema,
        )

    async def _get(self, deadline: float, history: int = 0) -> TaskSnapshot:
        params = {"id": self._task, "historyLength": history}
        return await self._client.request(
            "get", params, min(deadline, self._clock.now() + POLL_TIMEOUT_S)
        )

    async def _follow(self, if_lost: str) -> Reply:
        """Follow the task until it stops. The peer has it, so any failure means it may have run."""
        began, unreadable, can_subscribe = self._clock.now(), 0, self.streams
        self._may_have_begun |= self.streams  # the events of a broken stream are not known
        while self._clock.now() < self._give_up_at:
            try:
                snapshot = await self._get(self._give_up_at)
                if reply := await self._take_snapshot(snapshot):
                    return reply
                unreadable = unreadable + 1 if snapshot.state == "unknown" else 0
                cause = "Its state is unknown."
            except RequestFailed as failure:
                outcome, cause = failure.reply.outcome, failure.reply.message
                if outcome == "too_large":
                    return failure.reply
                self._may_have_begun = True
                self.cannot_be_polled = bool(failure.rpc_error) and outcome != "error"
                # Count refusals and bad replies, but not outages, which may end in time.
                refused = failure.rpc_error or outcome in ("malformed", "declined", "error")
                unreadable += bool(refused)
            if unreadable >= MAX_UNREADABLE_POLLS:
                return await self._give_up(Reply("lost", message=f"{if_lost} {cause}"))
            self.cannot_be_polled = False
            if can_subscribe:
                try:
                    if await self._subscribe():
                        return await self._reply()
                except RequestFailed as failure:
                    can_subscribe = not OUTCOME_TRAITS[failure.reply.outcome].answered
            age = self._clock.now() - began
            wait_s = min(max(age, 0.002), max(0.2, age / 8), MAX_POLL_INTERVAL_S)
            await self._clock.sleep(max(min(wait_s, self._give_up_at - self._clock.now()), 0))
        return await self._give_up(Reply("timeout", message="The task had not ended in time."))

    async def _subscribe(self) -> bool:
        """Read the task's stream again. Returns whether the task is over."""
        params = {"id": self._task}
        async with self._client.updates("subscribe", params, self._give_up_at) as updates:
            # Without a snapshot first, as in 0.3, nothing shows which chunks were missed.
            if not isinstance(first := await anext(updates, None), TaskSnapshot):
                raise Malformed("result: must be the task.")
            self._take(first)
            return first.state not in _NOT_OVER or await self._take_all(updates)

    async def _cancel(self) -> TaskSnapshot | None:
        deadline = min(self._deadline, self._clock.now() + POLL_TIMEOUT_S)
        self._may_have_begun = True
        with suppress(RequestFailed):
            try:
                return await self._client.request("cancel", {"id": self._task}, deadline)
            except RequestFailed as failure:
                if failure.rpc_error:  # it may have ended since it was last seen
                    return await self._get(deadline)
        return None

    async def _give_up(self, reply: Reply) -> Reply:
        """Cancel the task, but keep the outcome in `reply`, since cancelling undoes no work."""
        snapshot = await self._cancel()
        is_unanswered = not OUTCOME_TRAITS[reply.outcome].answered
        if snapshot and snapshot.state in ("completed", "failed"):
            with suppress(RequestFailed):
                return (is_unanswered and await self._take_snapshot(snapshot)) or reply
            return reply
        confirmed = snapshot and snapshot.state == "canceled"
        ending = "It has been cancelled." if confirmed else "The peer did not confirm a cancel."
        details = ReplyDetails(context_id=self._context) if self._context else None
        return replace(reply, message=f"{reply.message} {ending}", details=details)


def _refuses_streaming(failure: RequestFailed) -> bool:
    """Whether an error proves that the method did not run, though the card offers it."""
    if (error := failure.rpc_error) is None:
        return False
    is_unsupported = error.code == ERRORS["UNSUPPORTED_OPERATION"]
    return error.code == jsonrpc.METHOD_NOT_FOUND or (
        is_unsupported and "streaming" in error.message.lower()
    )
