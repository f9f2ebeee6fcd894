"""One attempt while it runs: its task, and what its transport reports on the way."""

import asyncio
import math
from typing import Any

from intentmesh.components.budgets.budgets import Reservation
from intentmesh.components.health.health import Pick
from intentmesh.delegation.running.lease import Lease
from intentmesh.delegation.steps.send import check_result, send
from intentmesh.delegation.steps.work import Work
from intentmesh.mesh import Mesh
from intentmesh.ports import send_deadline
from intentmesh.ports.transport import Observer, Reply
from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.delivery.events import AttemptStarted, Progress
from intentmesh_core.model import limits
from intentmesh_core.model.conversation import PeerIds

PROGRESS_CHARS = 2000


class RunningAttempt(Observer):
    """Starts at once. `pick` is None when it resumes the task `resumed` of an earlier owner."""

    def __init__(
        self,
        mesh: Mesh,
        work: Work,
        lease: Lease,
        offer: Offer,
        pick: Pick | None,
        reservation: Reservation,
        resumed: PeerIds | None = None,
    ) -> None:
        self._mesh, self._work, self._lease, self._run = mesh, work, lease, lease.run
        self.offer, self.pick, self.reservation = offer, pick, reservation
        self.is_repeatable = work.is_repeatable_at(offer)
        # Repeatable work ends at its deadline, as the caller can safely send it again.
        self.listens_late = work.listen_until > work.until and not self.is_repeatable
        self.began = self._last_text_at = self._last_heard_at = mesh.clock.now()
        self.ended: float | None = None  # when the peer replied
        self.held_text = bytearray()  # output that has not gone out
        self.held_fragments: list[dict[str, Any]] = []
        self.text_bytes = 0
        self.is_streaming = False  # its output goes out, so no other attempt's may
        self.has_task = resumed is not None
        self.is_counted_as_hung = False
        self._is_muted = False
        answer = work.stored.record.answer
        self._tell(
            AttemptStarted(request_id=answer.request_id, intent=answer.intent, peer=offer.peer.id)
        )
        self.task = asyncio.create_task(self._send(resumed))

    async def _send(self, resumed: PeerIds | None) -> Reply:
        mesh, work = self._mesh, self._work
        until = work.listen_until if self.listens_late else work.until
        try:
            if self.listens_late:
                send_deadline.start(work.until - mesh.clock.now())
            left_s, reserved = until - mesh.clock.now(), self.reservation.nanos
            reply = await send(mesh, work, self.offer, left_s, self, resumed, reserved)
            self.ended = now = mesh.clock.now()
            schema = work.envelope.response_schema
            left_s = (work.until if now < work.until else until) - now
            return await check_result(mesh, work.caller.id, schema, reply, left_s)
        finally:
            self._run.attempts_alarm.ring()

    @property
    def outlasts_deadline(self) -> bool:
        """Whether it goes on past the deadline. The check of a reply in hand does not."""
        return self.listens_late and self.ended is None

    @property
    def seconds(self) -> float:
        return max(0.0, (self.ended or self._mesh.clock.now()) - self.began)

    @property
    def hedge_at(self) -> float:
        """When the work may also start on another peer. Output that keeps coming puts this off."""
        delay_s = self.pick and self.pick.choice.hedge_after_s
        return self._last_text_at + delay_s if delay_s else math.inf

    @property
    def hung_at(self) -> float:
        """When its silence starts to count against the peer, though the attempt goes on."""
        delay_s = None if self.is_counted_as_hung else self.pick and self.pick.choice.hung_after_s
        return self._last_heard_at + delay_s if delay_s else math.inf

    def start_streaming(self) -> None:
        self.is_streaming = True
        self._run.log.add_text(self.held_text)
        self._run.fragments += self.held_fragments
        self.held_text, self.held_fragments = bytearray(), []
        self._run.wake_readers()

    def mute(self) -> None:
        """Drop whatever the transport reports from now on."""
        self._is_muted, self.held_text, self.held_fragments = True, bytearray(), []

    def stop(self) -> None:
        """Close the connection, and ask the peer to stop if its protocol has a way to."""
        if not self.stopping:
            self.stopping = True
            self.task.cancel()

    def progress(self, message: str | None = None, fraction: float | None = None) -> None:
        if self._is_muted:
            return
        self._last_heard_at = self._mesh.clock.now()
        if fraction is not None:
            fraction = None if math.isnan(fraction) else min(1, max(0, fraction))
        message = message and message[:PROGRESS_CHARS].encode(errors="replace").decode()
        self._tell(Progress(message=message, fraction=fraction))

    def delta(self, text: str) -> None:
        utf8 = text.encode(errors="replace")
        self.text_bytes += len(utf8)
        if self._is_muted or not utf8 or self.text_bytes > limits.REPLY_BYTES:
            return
        self._last_text_at = self._last_heard_at = self._mesh.clock.now()
        if self.is_streaming:
            self._run.add_text(utf8)
        else:
            self.held_text += utf8
            if self._run.is_followed:
                self._run.attempts_alarm.ring()

    def fragment(self, choice: dict[str, Any]) -> None:
        if self._is_muted:
            return
        self._last_text_at = self._last_heard_at = self._mesh.clock.now()
        if self.is_streaming:
            self._run.fragments.append(choice)
            self._run.wake_readers()
        else:
            self.held_fragments.append(choice)
            if self._run.is_followed:
                self._run.attempts_alarm.ring()

    def task_started(self, ids: PeerIds) -> None:
        if ids.task_id and not (self._is_muted or self.has_task):
            self.has_task = True
            self._lease.keep_task(self.offer.peer, ids)

    def _tell(self, notice: AttemptStarted | Progress) -> None:
        self._run.log.add(notice)
        self._run.wake_readers()
