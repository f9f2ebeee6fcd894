"""The async client. The blocking `Client` runs these same methods and waits for them."""

import math
from decimal import Decimal
from functools import partial
from typing import Any, Self, TypeVar, Unpack
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from intentmesh.sdk.callbacks import CallbackVerifier
from intentmesh.sdk.connection import Connection, MeshResponse, OnEvent, Token
from intentmesh.sdk.following import HELD_MS, until_ended
from intentmesh.sdk.request import Options, PreparedRequest
from intentmesh.sdk.results import (
    Conflict,
    Result,
    T,
    Unknown,
    adapter_for,
    error_for,
    failed,
    result_of,
)
from intentmesh.sdk.retries import MAX_WAIT_S, RETRY_S, CallDeadline, with_retries
from intentmesh.sdk.streams import Feed, Stream
from intentmesh_core.model.answer import Answer, Choice, Decision, Found
from intentmesh_core.model.decimals import load_json, write_json

M = TypeVar("M", bound=BaseModel)


def _path(request_id: str, action: str = "") -> str:
    return f"/v1/delegations/{quote(request_id, safe='')}{action}"


def _read_as(model: type[M], body: dict[str, Any], key: str | None = None) -> M:
    try:
        return model.model_validate(body)
    except ValidationError:
        message = "The reply is not a mesh's answer. Check the url, with its stage."
        raise Unknown(failed("unknown", "not_a_mesh", message), key) from None


class AsyncClient:
    """An async client of one mesh.

    Args:
        url: The mesh's address. By default INTENTMESH_URL, or else the local mesh.
        token: A bearer token, or a function that returns one. By default INTENTMESH_TOKEN.
        sender: The caller's id, which is sent in each envelope.
        sigv4: Sign requests with AWS credentials instead of a token.
        retries: How often to repeat a request that cannot have run.
    """

    def __init__(
        self,
        url: str | None = None,
        token: Token | None = None,
        *,
        sender: str | None = None,
        sigv4: bool = False,
        retries: int = 3,
    ) -> None:
        self._connection = Connection(url, token, sigv4)
        self._sender = sender
        self._retries = retries
        self._verifier = CallbackVerifier()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections now. A later call opens new ones."""
        await self._connection.close()

    async def delegate(
        self,
        intent: str | None = None,
        payload: Any = None,
        *,
        text: str | None = None,
        returns: type[T] | None = None,
        **options: Unpack[Options],
    ) -> Result[T]:
        """Have the best peer do the work, at most once, and return its result.

        Args:
            intent: A skill's id. Give this or `text`.
            payload: The skill's input: any JSON value or pydantic model.
            text: The request in plain words, which the mesh matches to a skill.
            returns: The type to validate the result as. By default it stays plain JSON.
            **options: `key`, `timeout_s` and the others that `Options` describes.

        Raises:
            DelegationError: For any failure. Its subclass says whether the work may have run.
        """
        adapter = adapter_for(returns)
        request = self._request(intent, payload, text, options)
        answer = await self._delegate(request)
        if answer.status == "accepted":
            token = options.get("forward_token")
            answer = await self._poll(answer, request.deadline.wait_left_s, token)
        return result_of(answer, request.key, adapter)

    def stream(
        self,
        intent: str | None = None,
        payload: Any = None,
        *,
        text: str | None = None,
        returns: type[T] | None = None,
        **options: Unpack[Options],
    ) -> Stream[T]:
        """Delegate as `delegate` does, and iterate over the output while it is written.

        Args:
            intent: A skill's id. Give this or `text`.
            payload: The skill's input: any JSON value or pydantic model.
            text: The request in plain words, which the mesh matches to a skill.
            returns: The type to validate the stream's `result` as.
            **options: `key`, `timeout_s` and the others that `Options` describes.
        """
        adapter = adapter_for(returns)
        request = self._request(intent, payload, text, options)
        read = partial(self._stream, request, options.get("forward_token"))
        return Stream(read, request.request_id, request.key, adapter)

    def follow(
        self,
        request_id: str,
        *,
        returns: type[T] | None = None,
        timeout_s: float = math.inf,
        forward_token: str | None = None,
    ) -> Stream[T]:
        """Iterate over the output of an earlier delegation, from its beginning.

        Args:
            request_id: From `submit`, or from an earlier answer.
            returns: The type to validate the stream's `result` as.
            timeout_s: How long to wait. By default, until the delegation's own deadline.
            forward_token: The token of the user who asks. Another user's raises `Conflict`.
        """
        read = partial(self._follow, timeout_s, forward_token)
        return Stream(read, request_id, None, adapter_for(returns))

    async def submit(
        self,
        intent: str | None = None,
        payload: Any = None,
        *,
        text: str | None = None,
        **options: Unpack[Options],
    ) -> str:
        """Queue a job, and return the request id to `wait` for.

        Args:
            intent: A skill's id. Give this or `text`.
            payload: The skill's input: any JSON value or pydantic model.
            text: The request in plain words, which the mesh matches to a skill.
            **options: `key`, `timeout_s` and the others that `Options` describes.
        """
        request = self._request(intent, payload, text, options, respond_async=True)
        return (await self._delegate(request)).request_id or request.request_id

    async def route(
        self, text: str | None = None, *, intent: str | None = None, **options: Unpack[Options]
    ) -> Decision:
        """Explain what delegating would do now. Nothing is sent to a peer.

        Args:
            text: The request in plain words, which the mesh matches to a skill.
            intent: A skill's id. Give this or `text`.
            **options: `key`, `timeout_s` and the others that `Options` describes.
        """
        request = self._request(intent, None, text, options)
        body = await with_retries(
            lambda: self._send("/v1/route", request), request.deadline, self._retries
        )
        return _read_as(Decision, body)

    async def search(self, text: str, *, limit: int = 5) -> list[Choice]:
        """Find the skills that fit some words, best first, each with its effect and input schema.

        Args:
            text: What is needed, in plain words.
            limit: The most skills to return, up to 50.
        """
        found = await self.call("POST", "/v1/search", {"text": text, "limit": limit})
        return _read_as(Found, found).skills

    async def outcome(self, request_id: str, *, forward_token: str | None = None) -> Answer:
        """Return a delegation's current answer, whatever its status.

        Args:
            request_id: From `submit`, or from an earlier answer.
            forward_token: The token of the user who asks. Another user's raises `Conflict`.
        """
        return await self._outcome("", forward_token, request_id)

    async def wait(
        self,
        request_id: str,
        *,
        returns: type[T] | None = None,
        timeout_s: float = math.inf,
        forward_token: str | None = None,
    ) -> Result[T]:
        """Wait for a delegation to end, then return or raise as `delegate` does.

        Args:
            request_id: From `submit`, or from an earlier answer.
            returns: The type to validate the result as. By default it stays plain JSON.
            timeout_s: How long to wait. By default, until the delegation's own deadline.
            forward_token: The token of the user who asks. Another user's raises `Conflict`.

        Raises:
            InProgress: It had not ended after `timeout_s`.
        """
        adapter = adapter_for(returns)
        answer = await self.outcome(request_id, forward_token=forward_token)
        answer = await self._poll(answer, timeout_s, forward_token)
        return result_of(answer, None, adapter)

    async def cancel(self, request_id: str) -> Answer:
        """Stop a delegation. The answer's `started` says whether a peer may have begun it.

        Args:
            request_id: From `submit`, or from an earlier answer.

        Raises:
            Conflict: It has already ended.
        """
        try:
            return _read_as(Answer, await self.call("POST", _path(request_id, "/cancel")))
        except Conflict:  # an earlier try may have cancelled it
            answer = await self.outcome(request_id)
            if not (answer.error and answer.error.code == "cancelled"):
                raise
            return answer

    async def feedback(self, request_id: str, score: float, *, intent: str | None = None) -> None:
        """Score a result, or name the right skill. Only the first vote counts.

        Args:
            request_id: From `submit`, or from an earlier answer.
            score: From 0 (useless) to 1.
            intent: The skill that the request should have gone to.
        """
        vote = {"score": score, "intent": intent}
        try:
            await self.call("POST", _path(request_id, "/feedback"), vote)
        except Conflict as error:
            if error.code != "already_voted":
                raise

    async def post_result(
        self,
        key: str,
        result: Any = None,
        *,
        error: str | None = None,
        cost_usd: float | Decimal | None = None,
    ) -> None:
        """As a peer, finish work that a skill answered with `Accepted`.

        Args:
            key: The `Context.key` of that work.
            result: The result, if the work succeeded.
            error: The message for the caller, if the work failed.
            cost_usd: What the work cost. The mesh charges no more than the skill's price.
        """
        outcome = {"status": "ok", "result": result}
        if error is not None:
            outcome = {"status": "error", "error": error}
        path = f"/v1/results/{quote(key, safe='')}"
        await self.call("POST", path, outcome | {"cost_usd": cost_usd})

    async def verify_callback(self, body: bytes, signature: str | None, *, url: str) -> Answer:
        """Check that the mesh sent a callback, and return the answer in it.

        Args:
            body: The request's body, exactly as it arrived.
            signature: Its X-Mesh-Signature header.
            url: The `reply_to` address that the callback was meant for.

        Raises:
            Rejected: The mesh did not sign this body for `url`, or the signature has expired.
        """
        await self._verifier.check(
            body, signature or "", url, lambda: self.call("GET", "/.well-known/jwks.json")
        )
        return Answer.model_validate(load_json(body))

    async def call(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        """Make any other call of the HTTP API that is safe to repeat, and return its JSON.

        Args:
            method: The HTTP method.
            path: The path and any query, as in `/v1/peers`.
            body: A value to send as JSON.
        """
        return await self._call(method, path, body, {})

    async def _call(
        self, method: str, path: str, body: Any, headers: dict[str, str]
    ) -> dict[str, Any]:
        raw = None if body is None else write_json(body, inf_nan_mode="null")
        deadline = CallDeadline(RETRY_S)
        return await with_retries(
            lambda: self._connection.send(method, path, raw, headers, deadline.wait_left_s),
            deadline,
            self._retries,
        )

    def _request(
        self, intent: str | None, payload: Any, text: str | None, options: Options, **more: Any
    ) -> PreparedRequest:
        content = {"intent": intent, "payload": payload, "text": text, "sender": self._sender}
        return PreparedRequest(content | more, options)

    async def _send(
        self, path: str, request: PreparedRequest, on_event: OnEvent | None = None
    ) -> MeshResponse:
        return await self._connection.send(
            "POST", path, request.body(), request.headers, request.deadline.wait_left_s, on_event
        )

    async def _delegate(self, request: PreparedRequest) -> Answer:
        body = await with_retries(
            lambda: self._send("/v1/delegate", request),
            request.deadline,
            self._retries,
            key=request.key,
            request_id=request.request_id,
        )
        return _read_as(Answer, body, request.key)

    async def _poll(self, answer: Answer, timeout_s: float, token: str | None) -> Answer:
        ask = partial(self._outcome, f"?wait_ms={HELD_MS}", token)
        return await until_ended(answer, timeout_s, ask)

    async def _outcome(self, query: str, token: str | None, request_id: str) -> Answer:
        headers = {"X-Forwarded-Token": token} if token else {}
        return _read_as(Answer, await self._call("GET", _path(request_id, query), None, headers))

    async def _stream(self, request: PreparedRequest, token: str | None, feed: Feed) -> Answer:
        async def send() -> MeshResponse:
            response = await self._send("/v1/delegate", request, feed.take)
            # Once the work is known to be running, follow it instead of sending it again.
            if (error := response.error) and error.status == "in_progress":
                feed.request_id = error.request_id or feed.request_id
            elif not (error and feed.last_id):
                return response
            return MeshResponse({"status": "accepted", "request_id": feed.request_id})

        body = await with_retries(
            send, request.deadline, self._retries, key=request.key, request_id=request.request_id
        )
        answer = _read_as(Answer, body, request.key)
        feed.request_id = answer.request_id or feed.request_id
        ask = partial(self._read_events, feed, token)
        return await until_ended(answer, request.deadline.wait_left_s, ask)

    async def _follow(self, timeout_s: float, token: str | None, feed: Feed) -> Answer:
        answer = await self.outcome(feed.request_id, forward_token=token)
        return await until_ended(answer, timeout_s, partial(self._read_events, feed, token))

    async def _read_events(self, feed: Feed, token: str | None, request_id: str) -> Answer:
        """Read on from the last event that arrived, and return the answer."""
        given = {"X-Forwarded-Token": token, "Last-Event-ID": feed.last_id}
        headers = {name: value for name, value in given.items() if value}
        response = await self._connection.send(
            "GET", _path(request_id, "/events"), None, headers, MAX_WAIT_S, feed.take
        )
        if response.error:
            raise error_for(response.error)
        return _read_as(Answer, response.body or {})
