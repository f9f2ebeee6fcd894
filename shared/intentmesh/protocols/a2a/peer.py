"""An A2A agent as a peer: send one message, follow its task, and cancel it when time is up."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Call, Discovery, Reply
from intentmesh.protocols.a2a import peer_card
from intentmesh.protocols.a2a.content import part_for, put_together
from intentmesh.protocols.a2a.parts import Json, write_message
from intentmesh.protocols.a2a.replies import Report, read_report, reply_to, reply_to_error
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
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import scrub
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

CANCEL_S = 0.25  # kept back from an attempt to cancel its task, or a fifth of it if that is less
LONGEST_WAIT_S = 2.0
POLL_S = 10.0
UNREADABLE_POLLS = 6  # in a row, after which a task counts as lost
_STOP_CHECK_S = 0.2


class _NoReport(Exception):
    """A request that brought no task or message. `reply` is what that proves of the request."""

    def __init__(self, reply: Reply, *, denied: bool = False) -> None:
        self.reply = reply
        self.denied = denied  # with a JSON-RPC error


@dataclass(slots=True)
class _Line:
    """JSON-RPC calls to one peer."""

    http: PeerHttp
    peer: Peer
    catalogue: Catalogue
    card: Mapping[str, str]
    headers: Mapping[str, str]
    envelope: Envelope | None = None
    credentials: tuple[str, ...] = ()

    @property
    def version(self) -> Version:
        return cast(Version, self.card["version"])

    async def ask(self, operation: Operation, params: Json, until: float) -> Report:
        if tenant := self.card.get("tenant"):
            params = params | {"tenant": tenant}
        own = {"Content-Type": "application/json", "A2A-Version": self.version}
        try:
            response = await self.http.request(
                self.peer,
                self.catalogue,
                "POST",
                self.card["endpoint"],
                headers={**self.headers, **own},
                body=request_body(1, METHOD_FOR[self.version, operation], params),
                timeout_s=max(until - self.http.clock.now(), 0.001),
                envelope=self.envelope,
            )
            self.credentials = response.credentials
            if not response.ok:
                raise _NoReport(response.failure())
            report = read_report(read_response(response.json(), 1))
            if "id" in params and report.task != params["id"]:
                raise Malformed("result: must be the task that was asked for.")
            return report
        except HttpFailure as failure:
            raise _NoReport(Reply(failure.outcome, message=failure.message)) from None
        except (Malformed, NotAResponse) as error:
            raise _NoReport(Reply("malformed", message=str(error))) from None
        except RpcError as error:
            raise _NoReport(reply_to_error(error), denied=True) from None


def _message(call: Call) -> Json:
    """An A2A caller's own message, or one made from the envelope."""
    envelope, said = call.envelope, call.conversation
    # Peers may deduplicate on messageId, so it ends in the key, which differs between callers.
    if own := said.get("message"):
        parts = put_together(envelope.text or "", envelope.payload, own["parts"])
        message = own | {"messageId": f"{own['messageId']}.{envelope.idempotency_key}"}
    else:
        parts = [
            part_for(value) for value in (envelope.text, envelope.payload) if value is not None
        ]
        message = {"messageId": envelope.idempotency_key}
    ids = {"contextId": said.get("context"), "taskId": said.get("task")}
    parts = parts or [{"text": envelope.intent}]
    return {**message, "parts": parts, **{name: id for name, id in ids.items() if id}}


def _send_params(call: Call, version: Version, *, wait: bool) -> Json:
    envelope, said = call.envelope, call.conversation
    configuration: Json = (
        {"returnImmediately": not wait} if version == "1.0" else {"blocking": wait}
    )
    configuration["historyLength"] = 0  # it would repeat the request, which may be large
    if modes := said.get("output_modes"):
        configuration["acceptedOutputModes"] = modes
    own = {"skillId": envelope.intent, "deadline": envelope.deadline}
    return {
        "message": write_message(_message(call), "user", version),
        "configuration": configuration,
        "metadata": said.get("metadata", {}) | own,
    }


class _Attempt:
    """One message, and the task that it starts or continues."""

    def __init__(self, line: _Line, call: Call, until: float) -> None:
        self._line, self._call, self._clock, self._until = line, call, line.http.clock, until
        self._give_up_at = until - min(CANCEL_S, call.timeout_s / 5)
        self._task: str | None = call.conversation.get("task")
        self._context: str | None = call.conversation.get("context")
        self._untouched = self._task is None
        self.cannot_be_polled = False

    async def run(self, *, wait: bool) -> Reply:
        # Only a reply that does not wait names the task in time to cancel it. A follow-up knows
        # its task already, and must wait, or it could be shown the state from before it arrived.
        params = _send_params(self._call, self._line.version, wait=wait or bool(self._task))
        try:
            until = self._give_up_at if self._task else self._until
            report = await self._line.ask("send", params, until)
        except _NoReport as failure:
            if self._task and failure.reply.outcome == "timeout":
                return await self._give_up(failure.reply)
            return failure.reply
        return await self._read(report) or await self._poll()

    async def _read(self, report: Report) -> Reply | None:
        """The attempt's outcome, if the task has stopped."""
        self._task, self._context = report.task, report.context or self._context
        if report.state in RUNNING or report.state == "unknown":
            self._untouched &= report.state == "submitted" and not report.artifacts
            return None
        if report.state in ("completed", *INTERRUPTED) and not (report.message or report.artifacts):
            with suppress(_NoReport):  # some agents answer only in the history
                report = report._replace(message=(await self._get(self._until, history=1)).message)
        call = self._call
        whole = "message" in call.conversation and not call.envelope.response_schema
        report = report._replace(context=self._context)
        return reply_to(report, whole=whole, untouched=self._untouched)

    async def _get(self, until: float, history: int = 0) -> Report:
        params = {"id": self._task, "historyLength": history}
        return await self._line.ask("get", params, min(until, self._clock.now() + POLL_S))

    async def _poll(self) -> Reply:
        """The peer has the task, so from here on no failure means that it did not start."""
        began, unreadable, stop_sent = self._clock.now(), 0, False
        while self._clock.now() < self._give_up_at:
            try:
                report = await self._get(self._give_up_at)
                if reply := await self._read(report):
                    return self._stopped(reply) if stop_sent else reply
                unreadable = unreadable + 1 if report.state == "unknown" else 0
                cause = "Its state is unknown."
            except _NoReport as failure:
                outcome, cause = failure.reply.outcome, failure.reply.message
                if outcome == "too_large":
                    return failure.reply
                self._untouched = False
                self.cannot_be_polled = failure.denied and outcome != "error"
                # An outage may pass before the deadline. A refusal to show the task will not.
                unreadable += failure.denied or outcome in ("malformed", "declined", "error")
            if unreadable >= UNREADABLE_POLLS:
                lost = Reply("lost", message=f"It took the task, then could not show it. {cause}")
                return await self._give_up(lost)
            self.cannot_be_polled = False
            age = self._clock.now() - began
            if age > _STOP_CHECK_S and not stop_sent and await self._asked_to_stop():
                stop_sent = True
                if (stopped := await self._cancel()) and (reply := await self._read(stopped)):
                    return self._stopped(reply)
            wait_s = min(max(age, 0.002), max(0.2, age / 8), LONGEST_WAIT_S)
            await self._clock.sleep(min(wait_s, self._give_up_at - self._clock.now()))
        return await self._give_up(Reply("timeout", message="The task had not ended in time."))

    async def _asked_to_stop(self) -> bool:
        asked = self._call.asked_to_stop
        return bool(asked and await asked())

    @staticmethod
    def _stopped(reply: Reply) -> Reply:
        """A task that its caller stopped must not go on to another peer."""
        if (reply.conversation or {}).get("state") == "canceled":
            reply = replace(reply, message="The task was cancelled, as its caller asked.")
        return reply if reply.outcome == "ok" else replace(reply, outcome="declined")

    async def _cancel(self) -> Report | None:
        until = min(self._until, self._clock.now() + POLL_S)
        with suppress(_NoReport):
            try:
                return await self._line.ask("cancel", {"id": self._task}, until)
            except _NoReport as failure:
                if failure.denied:  # it may have ended since the last poll
                    return await self._get(until)
        return None

    async def _give_up(self, reply: Reply) -> Reply:
        """Cancelling does not undo what was done, so the outcome stays that of silence."""
        report = await self._cancel()
        if report and report.state in ("completed", "failed"):
            return await self._read(report) or reply
        confirmed = report and report.state == "canceled"
        ending = "It has been cancelled." if confirmed else "The peer did not confirm a cancel."
        said = {"context": self._context} if self._context else None
        return replace(reply, message=f"{reply.message} {ending}", conversation=said)


class A2aTransport:
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http
        # Peers that forget a task once they have replied, such as replicas with no shared store.
        self._must_wait: set[str] = set()

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        return await peer_card.discover(self._http, peer, catalogue)

    async def send(self, call: Call) -> Reply:
        peer, until = call.peer, self._http.clock.now() + call.timeout_s
        card = peer.discovered
        if not card:  # the peer was down when the registry last tried
            try:
                async with asyncio.timeout(call.timeout_s / 2):
                    card = (await self.discover(peer, call.catalogue)).discovered
            except MeshError as error:
                return Reply("refused", message=error.message)
            except TimeoutError:
                return Reply("refused", message="Its agent card did not arrive in time.")
        line = _Line(self._http, peer, call.catalogue, card, call.headers, call.envelope)
        if extensions := call.conversation.get("extensions"):
            line.headers = {**call.headers, EXTENSIONS_HEADER[line.version]: extensions}
        attempt = _Attempt(line, call, until)
        reply = await attempt.run(wait=peer.id in self._must_wait)
        if attempt.cannot_be_polled and not OUTCOME_TRAITS[reply.outcome].answered:
            self._must_wait.add(peer.id)
        if reply.message:
            return replace(reply, message=scrub(reply.message, line.credentials))
        return reply

    async def dismiss(
        self, peer: Peer, catalogue: Catalogue, handles: Mapping[str, Any], until: float
    ) -> None:
        """Tell a peer that a task which waits for input will get none."""
        if peer.discovered:
            with suppress(_NoReport):
                line = _Line(self._http, peer, catalogue, peer.discovered, {})
                await line.ask("cancel", {"id": handles["task"]}, until)
