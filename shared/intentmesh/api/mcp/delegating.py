"""A tool call as a delegation: with its progress, its cancellation and its peer's questions."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from intentmesh.api.mcp.exchange import McpExchange
from intentmesh.api.mcp.progress import Reporter
from intentmesh.api.mcp.questions import McpQuestion
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.runs import Run
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.events import stream
from intentmesh.delegation.lookup import lookup
from intentmesh.delegation.steps.forwarded import check_forwarded
from intentmesh.protocols.jsonrpc import INVALID_PARAMS, RpcError
from intentmesh_core.delivery.events import AttemptStarted
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.conversation import RequestDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.policy.users import user_of


class Delegating:
    """One call. Each answer to a peer's question is a further delegation.

    Args:
        asks_words: Whether to put a question in words to the user too. It is not needed where the
            model can answer it itself, with `follows`.
    """

    def __init__(self, exchange: McpExchange, envelope: Envelope, *, asks_words: bool) -> None:
        self._exchange, self._request, self._first = exchange, exchange.request, envelope
        self._asks_words = asks_words
        self._reporter = Reporter(exchange)

    async def run(self) -> Answer | McpQuestion:
        """Return the answer, or the question that a stateless client must call again to answer."""
        if not self._reporter.wants_progress:
            return await self._converse()
        keeping_alive = asyncio.create_task(self._reporter.keep_alive())
        try:
            return await self._converse()
        finally:
            keeping_alive.cancel()

    async def _converse(self) -> Answer | McpQuestion:
        exchange, params = self._exchange, self._exchange.rpc.params
        is_stateless = exchange.client.is_stateless
        state = params.get("requestState") if is_stateless else None
        given = params.get("inputResponses")
        answer = await (self._send(self._first) if state is None else self._asked_in(state))
        while (question := McpQuestion.of(answer)) and self._may_put(question):
            # A caller that repeats a call whose question it has answered gets what followed.
            later = await self._find(question.answer_id) if answer.replayed else None
            if later and (later.peer or later.status == "in_progress"):
                answer = later.model_copy(update={"replayed": True})
                continue
            if not is_stateless:
                responses = await question.put_on_stream(exchange)
            elif not (responses := question.responses_among(given)):
                return question
            if not (follow_up := responses and question.follow_up(self._first, responses)):
                break
            answer, given = await self._send(follow_up), None
        return answer

    def _may_put(self, question: McpQuestion) -> bool:
        return (self._asks_words or not question.in_words) and question.can_be_put(self._exchange)

    async def _find(self, request_id: str) -> Answer | None:
        try:
            stored = await self._lookup(request_id)
        except MeshError:
            return None
        return await self._request.mesh.ledger.answer(stored)

    async def _lookup(self, request_id: str) -> StoredDelegation:
        mesh, caller, first = self._request.mesh, self._request.caller, self._first
        await check_forwarded(mesh, self._request.catalogue, first.auth.token)
        owner, user = first.sender or caller.id, user_of(first.auth.token)
        return await lookup(mesh, caller, request_id, owner, user=user)

    async def _asked_in(self, state: object) -> Answer:
        """The answer that held the question. `requestState` is its request id."""
        answer = await self._find(state) if isinstance(state, str) else None
        if not (answer and McpQuestion.of(answer)):
            message = "requestState: it names no question of yours. It may have expired."
            raise RpcError(INVALID_PARAMS, message)
        return answer

    async def _send(self, envelope: Envelope) -> Answer:
        exchange, request = self._exchange, self._request
        start = partial(delegate, request.mesh, request.caller, envelope)
        context = request.context()
        if session := exchange.client.session:  # MCP forbids using an id twice in one session
            context = replace(context, retry_scope=f"{session} {exchange.rpc.id!r}")
        if exchange.client.elicitation_modes and exchange.mailbox and exchange.can_stream:
            context = context.with_details(RequestDetails(mcp_handshake=True))
        if not (exchange.can_stream or exchange.mailbox):
            return await start(context)
        run: Run | None = None

        def listen(started: Run) -> None:
            nonlocal run
            run, started.hides_id = started, True

        context, deltas = replace(context, listener=listen), self._reporter.wants_progress
        try:
            events = await stream(request.mesh, context, start, deltas=deltas)
            if isinstance(events, Answer):
                return events
            async with aclosing(events):
                async for _, event in events:
                    if isinstance(event, Answer):
                        return event
                    if not isinstance(event, AttemptStarted):
                        await self._reporter.report(event)
        except asyncio.CancelledError:
            if run and not run.has_ended and self._is_cancelled():
                run.cancel()
            raise
        raise AssertionError("A delegation's events end with its answer.")

    def _is_cancelled(self) -> bool:
        """Whether the client, which has stopped waiting, means the work to stop too.

        A stateless client cancels by closing the connection, which looks the same as losing it.
        Work under a key then goes on, since its caller can come back for the answer.
        """
        exchange = self._exchange
        return exchange.cancel_requested or (exchange.client.is_stateless and not self._first.key)
