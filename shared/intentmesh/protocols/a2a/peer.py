"""An A2A agent as a peer: send one message, follow its task, and cancel it when time is up."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import cast

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Call, Discovery, Reply, Transport
from intentmesh.protocols.a2a import peer_card
from intentmesh.protocols.a2a.content import part_for, put_together
from intentmesh.protocols.a2a.parts import Json, write_message
from intentmesh.protocols.a2a.replies import TaskSnapshot, read_snapshot, reply_to, reply_to_error
from intentmesh.protocols.a2a.wire import (
    EXTENSIONS_HEADER,
    INTERRUPTED,
    METHOD_FOR,
    RUNNING,
    Malformed,
    Operation,
    Version,
)
from intentmesh.protocols.jsonrpc import NotAResponse, RpcError, read_response, request_body
from intentmesh.protocols.peer_http import PeerChannel, PeerHttp
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.conversation import PeerIds, ReplyDetails
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

# The time reserved at the end of an attempt to cancel its task. It is at most a fifth of the whole.
CANCEL_RESERVE_S = 0.25
MAX_POLL_INTERVAL_S = 2.0
POLL_TIMEOUT_S = 10.0
MAX_UNREADABLE_POLLS = 6  # after this many in a row, the task counts as lost
_FIRST_CANCEL_CHECK_S = 0.2  # a task that ends sooner costs no read of the store


class _RequestFailed(Exception):
    """A request returned neither a task nor a message. `reply` has its outcome."""

    def __init__(self, reply: Reply, *, rpc_error: bool = False) -> None:
        self.reply = reply
        self.rpc_error = rpc_error  # the peer answered with a JSON-RPC error


class _RpcClient:
    """Calls the A2A methods of one peer, in the version that its card names."""

    def __init__(self, channel: PeerChannel, card: Mapping[str, str]) -> None:
        self.channel = channel
        self.version = cast(Version, card["version"])
        self._tenant = card.get("tenant")

    async def request(self, operation: Operation, params: Json, deadline: float) -> TaskSnapshot:
        """Return the task as the peer now describes it, or raise `_RequestFailed`."""
        if self._tenant:
            params = params | {"tenant": self._tenant}
        try:
            response = await self.channel.post(
                request_body(1, METHOD_FOR[self.version, operation], params),
                {"A2A-Version": self.version},
                timeout_s=max(deadline - self.channel.http.clock.now(), 0.001),
            )
            if not response.ok:
                raise _RequestFailed(response.failure())
            snapshot = read_snapshot(read_response(response.json(), 1))
            if "id" in params and snapshot.task != params["id"]:
                raise Malformed("result: must be the task that was asked for.")
            return snapshot
        except HttpFailure as failure:
            raise _RequestFailed(Reply(failure.outcome, message=failure.message)) from None
        except (Malformed, NotAResponse) as error:
            raise _RequestFailed(Reply("malformed", message=str(error))) from None
        except RpcError as error:
            raise _RequestFailed(reply_to_error(error), rpc_error=True) from None


def _message(call: Call) -> Json:
    """Return an A2A caller's original message, or else build one from the envelope."""
    envelope, details = call.envelope, call.details
    # End messageId with the idempotency key, which differs between callers, because peers may
    # deduplicate on it.
    if original := details.a2a_message:
        parts = put_together(envelope.text or "", envelope.payload, original["parts"])
        message = original | {"messageId": f"{original['messageId']}.{envelope.idempotency_key}"}
    else:
        parts = [
            part_for(value) for value in (envelope.text, envelope.payload) if value is not None
        ]
        message = {"messageId": envelope.idempotency_key}
    ids = {"contextId": details.context_id, "taskId": details.task_id}
    parts = parts or [{"text": envelope.intent}]
    return {**message, "parts": parts, **{name: id for name, id in ids.items() if id}}


def _send_params(call: Call, version: Version, *, blocking: bool) -> Json:
    envelope, details = call.envelope, call.details
    configuration: Json = (
        {"returnImmediately": not blocking} if version == "1.0" else {"blocking": blocking}
    )
    configuration["historyLength"] = 0  # the history would repeat the request, which may be large
    if modes := details.a2a_output_modes:
        configuration["acceptedOutputModes"] = modes
    mesh_metadata = {"skillId": envelope.intent, "deadline": envelope.deadline}
    return {
        "message": write_message(_message(call), "user", version),
        "configuration": configuration,
        "metadata": (details.a2a_metadata or {}) | mesh_metadata,
    }


class _Attempt:
    """One message, and the task that it starts or continues."""

    def __init__(self, client: _RpcClient, call: Call) -> None:
        self._client = client
        self._call = call
        self._clock = client.channel.http.clock
        self._deadline = client.channel.deadline
        self._give_up_at = self._deadline - min(CANCEL_RESERVE_S, call.timeout_s / 5)
        self._task: str | None = call.details.task_id
        self._context: str | None = call.details.context_id
        self._never_started = self._task is None
        self.cannot_be_polled = False

    async def run(self, *, blocking: bool) -> Reply:
        # Send a new message without blocking, to learn the task's id in time to cancel it. Block
        # on a follow-up: its id is known, and a poll could show the state from before it arrived.
        params = _send_params(
            self._call, self._client.version, blocking=blocking or bool(self._task)
        )
        try:
            deadline = self._give_up_at if self._task else self._deadline
            snapshot = await self._client.request("send", params, deadline)
        except _RequestFailed as failure:
            if self._task and failure.reply.outcome == "timeout":
                return await self._give_up(failure.reply)
            return failure.reply
        return await self._process(snapshot) or await self._poll()

    async def _process(self, snapshot: TaskSnapshot) -> Reply | None:
        """Take in the task's latest state. Return the reply, or None while it is running."""
        self._task, self._context = snapshot.task, snapshot.context or self._context
        if snapshot.state in RUNNING or snapshot.state == "unknown":
            self._never_started &= snapshot.state == "submitted" and not snapshot.artifacts
            return None
        if snapshot.state in ("completed", *INTERRUPTED) and not (
            snapshot.message or snapshot.artifacts
        ):
            with suppress(_RequestFailed):  # some agents answer only in the history
                snapshot = snapshot._replace(
                    message=(await self._get(self._deadline, history=1)).message
                )
        call = self._call
        full_result = bool(call.details.a2a_message) and not call.envelope.response_schema
        snapshot = snapshot._replace(context=self._context)
        return reply_to(snapshot, full_result=full_result, never_started=self._never_started)

    async def _get(self, deadline: float, history: int = 0) -> TaskSnapshot:
        params = {"id": self._task, "historyLength": history}
        return await self._client.request(
            "get", params, min(deadline, self._clock.now() + POLL_TIMEOUT_S)
        )

    async def _poll(self) -> Reply:
        """Poll until the task stops. The peer has it, so any failure now means it may have run."""
        began, unreadable, cancel_sent = self._clock.now(), 0, False
        while self._clock.now() < self._give_up_at:
            try:
                snapshot = await self._get(self._give_up_at)
                if reply := await self._process(snapshot):
                    return self._after_cancel(reply) if cancel_sent else reply
                unreadable = unreadable + 1 if snapshot.state == "unknown" else 0
                cause = "Its state is unknown."
            except _RequestFailed as failure:
                outcome, cause = failure.reply.outcome, failure.reply.message
                if outcome == "too_large":
                    return failure.reply
                self._never_started = False
                self.cannot_be_polled = failure.rpc_error and outcome != "error"
                # Count refusals and bad replies, but not outages, which may end in time.
                unreadable += failure.rpc_error or outcome in ("malformed", "declined", "error")
            if unreadable >= MAX_UNREADABLE_POLLS:
                lost = Reply("lost", message=f"It took the task, then could not show it. {cause}")
                return await self._give_up(lost)
            self.cannot_be_polled = False
            age = self._clock.now() - began
            if age > _FIRST_CANCEL_CHECK_S and not cancel_sent and await self._cancel_requested():
                cancel_sent = True
                if (stopped := await self._cancel()) and (reply := await self._process(stopped)):
                    return self._after_cancel(reply)
            wait_s = min(max(age, 0.002), max(0.2, age / 8), MAX_POLL_INTERVAL_S)
            await self._clock.sleep(min(wait_s, self._give_up_at - self._clock.now()))
        return await self._give_up(Reply("timeout", message="The task had not ended in time."))

    async def _cancel_requested(self) -> bool:
        asked = self._call.asked_to_stop
        return bool(asked and await asked())

    @staticmethod
    def _after_cancel(reply: Reply) -> Reply:
        """Mark a failure after the caller's cancel as `declined`, so that it never fails over."""
        if reply.details and reply.details.a2a_state == "canceled":
            reply = replace(reply, message="The task was cancelled, as its caller asked.")
        return reply if reply.outcome == "ok" else replace(reply, outcome="declined")

    async def _cancel(self) -> TaskSnapshot | None:
        deadline = min(self._deadline, self._clock.now() + POLL_TIMEOUT_S)
        with suppress(_RequestFailed):
            try:
                return await self._client.request("cancel", {"id": self._task}, deadline)
            except _RequestFailed as failure:
                if failure.rpc_error:  # it may have ended since the last poll
                    return await self._get(deadline)
        return None

    async def _give_up(self, reply: Reply) -> Reply:
        """Cancel the task, but keep the outcome in `reply`, since cancelling undoes no work."""
        snapshot = await self._cancel()
        if snapshot and snapshot.state in ("completed", "failed"):
            return await self._process(snapshot) or reply
        confirmed = snapshot and snapshot.state == "canceled"
        ending = "It has been cancelled." if confirmed else "The peer did not confirm a cancel."
        details = ReplyDetails(context_id=self._context) if self._context else None
        return replace(reply, message=f"{reply.message} {ending}", details=details)


class A2aTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http
        # The ids of peers that get blocking sends, because they forget a task once they have
        # replied. Replicas with no shared store do that.
        self._needs_blocking: set[str] = set()

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        return await peer_card.discover(self._http, peer, catalogue)

    async def send(self, call: Call) -> Reply:
        peer, deadline = call.peer, self._http.clock.now() + call.timeout_s
        card = peer.discovered
        if not card:  # the peer was down when the registry last tried
            try:
                async with asyncio.timeout(call.timeout_s / 2):
                    card = (await self.discover(peer, call.catalogue)).discovered
            except MeshError as error:
                return Reply("refused", message=error.message)
            except TimeoutError:
                return Reply("refused", message="Its agent card did not arrive in time.")
        channel = PeerChannel(
            self._http,
            peer,
            call.catalogue,
            card["endpoint"],
            deadline,
            call.headers,
            call.envelope,
        )
        client = _RpcClient(channel, card)
        if extensions := call.details.a2a_extensions:
            channel.headers = {**call.headers, EXTENSIONS_HEADER[client.version]: extensions}
        attempt = _Attempt(client, call)
        reply = await attempt.run(blocking=peer.id in self._needs_blocking)
        if attempt.cannot_be_polled and not OUTCOME_TRAITS[reply.outcome].answered:
            self._needs_blocking.add(peer.id)
        return channel.scrubbed(reply)

    async def cancel(self, peer: Peer, catalogue: Catalogue, ids: PeerIds, deadline: float) -> None:
        if card := peer.discovered:
            channel = PeerChannel(self._http, peer, catalogue, card["endpoint"], deadline)
            with suppress(_RequestFailed):
                await _RpcClient(channel, card).request("cancel", {"id": ids.task_id}, deadline)
