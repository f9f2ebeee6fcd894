"""The client. Its logic is here alone: `Client` runs these same methods and waits for them."""

import asyncio
import math
from decimal import Decimal
from typing import Any, Self, TypeVar, Unpack
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from intentmesh.sdk.callbacks import Verifier
from intentmesh.sdk.connection import Connection, Reply, Token
from intentmesh.sdk.request import Options, Request
from intentmesh.sdk.results import (
    Conflict,
    DelegationError,
    Result,
    T,
    Unknown,
    adapter_for,
    failed,
    result_of,
)
from intentmesh.sdk.retries import RETRY_S, Time, pause_s, with_retries
from intentmesh_core.model.answer import Answer, Decision
from intentmesh_core.model.decimals import load_json, write_json

M = TypeVar("M", bound=BaseModel)

FIRST_POLL_S = 0.05
_UNFINISHED = ("accepted", "in_progress")


def _path(request_id: str, action: str = "") -> str:
    return f"/v1/delegations/{quote(request_id, safe='')}{action}"


def _read_as(model: type[M], body: dict[str, Any], key: str | None = None) -> M:
    try:
        return model.model_validate(body)
    except ValidationError:
        message = "The reply is not a mesh's answer. Check the url, with its stage."
        raise Unknown(failed("unknown", "not_a_mesh", message), key) from None


class AsyncClient:
    """A caller of one mesh. `url` and `token` default to INTENTMESH_URL and INTENTMESH_TOKEN."""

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
        self._verifier = Verifier()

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
        """Have the best peer do the work, at most once. Any failure is a `DelegationError`."""
        adapter = adapter_for(returns)
        request = self._request(intent, payload, text, options)
        answer = await self._delegate(request)
        if answer.status == "accepted":
            answer = await self._poll(answer, request.time.to_wait)
        return result_of(answer, request.key, adapter)

    async def submit(
        self,
        intent: str | None = None,
        payload: Any = None,
        *,
        text: str | None = None,
        **options: Unpack[Options],
    ) -> str:
        """Queue a job, and return the request id to `wait` for."""
        request = self._request(intent, payload, text, options, respond_async=True)
        return (await self._delegate(request)).request_id or request.request_id

    async def route(
        self, text: str | None = None, *, intent: str | None = None, **options: Unpack[Options]
    ) -> Decision:
        """What delegating would do now, and why. It changes nothing."""
        request = self._request(intent, None, text, options)
        body = await with_retries(
            lambda: self._send("/v1/route", request), request.time, self._retries
        )
        return _read_as(Decision, body)

    async def outcome(self, request_id: str) -> Answer:
        """A delegation as it stands, whatever its status."""
        return _read_as(Answer, await self.call("GET", _path(request_id)))

    async def wait(
        self, request_id: str, *, returns: type[T] | None = None, timeout_s: float = math.inf
    ) -> Result[T]:
        """Wait for a delegation to end, as it does by its deadline, or raise `InProgress`."""
        adapter = adapter_for(returns)
        answer = await self._poll(await self.outcome(request_id), timeout_s)
        return result_of(answer, None, adapter)

    async def cancel(self, request_id: str) -> None:
        """End a job that has not started, or raise `Conflict`."""
        try:
            await self.call("POST", _path(request_id, "/cancel"))
        except Conflict:  # an earlier try may have cancelled it
            error = (await self.outcome(request_id)).error
            if not (error and error.code == "cancelled"):
                raise

    async def feedback(self, request_id: str, score: float, *, intent: str | None = None) -> None:
        """Score a result from 0 to 1, or name the right skill. Only the first vote counts."""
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
        """As a peer, end work that was answered with `Accepted`. `key` is its `Context.key`."""
        ending = {"status": "ok", "result": result}
        if error is not None:
            ending = {"status": "error", "error": error}
        path = f"/v1/results/{quote(key, safe='')}"
        await self.call("POST", path, ending | {"cost_usd": cost_usd})

    async def verify_callback(self, body: bytes, signature: str | None, *, url: str) -> Answer:
        """The answer in a callback, if the mesh signed this body for `url`. Else `Rejected`."""
        await self._verifier.check(
            body, signature or "", url, lambda: self.call("GET", "/.well-known/jwks.json")
        )
        return Answer.model_validate(load_json(body))

    async def call(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        """Any other call of the HTTP API that is safe to repeat."""
        raw = None if body is None else write_json(body, inf_nan_mode="null")
        left = Time(RETRY_S)
        return await with_retries(
            lambda: self._connection.send(method, path, raw, {}, left.to_wait), left, self._retries
        )

    def _request(
        self, intent: str | None, payload: Any, text: str | None, options: Options, **more: Any
    ) -> Request:
        asked = {"intent": intent, "payload": payload, "text": text, "sender": self._sender}
        return Request(asked | more, options)

    async def _send(self, path: str, request: Request) -> Reply:
        return await self._connection.send(
            "POST", path, request.body(), request.headers, request.time.to_wait
        )

    async def _delegate(self, request: Request) -> Answer:
        body = await with_retries(
            lambda: self._send("/v1/delegate", request),
            request.time,
            self._retries,
            key=request.key,
            request_id=request.request_id,
        )
        return _read_as(Answer, body, request.key)

    async def _poll(self, answer: Answer, timeout_s: float) -> Answer:
        """The last answer seen within the time. A mesh that is away for a while is waited out."""
        request_id, polls = answer.request_id or "", 0
        try:
            async with asyncio.timeout(None if timeout_s == math.inf else timeout_s):
                while answer.status in _UNFINISHED:
                    await asyncio.sleep(pause_s(polls, FIRST_POLL_S))
                    polls += 1
                    answer = await self._look_again(request_id, answer)
        except TimeoutError:
            pass
        return answer

    async def _look_again(self, request_id: str, last: Answer) -> Answer:
        try:
            return await self.outcome(request_id)
        except DelegationError as error:
            if error.status in ("no_route", "unknown") or error.answer.http == 429:
                return last
            cause = str(error)
        except Exception as error:  # from a token source
            cause = f"Asking failed ({type(error).__name__})."
        # The look-up failed, which says nothing of the work.
        message = f"It was running, and its outcome could not be read. {cause}"
        return failed("unknown", "no_answer", message, request_id=request_id)
