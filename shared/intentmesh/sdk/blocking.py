"""The client for code that is not async."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from intentmesh.sdk.client import AsyncClient
from intentmesh.sdk.connection import Token
from intentmesh.sdk.loop import block_on

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["Client", P], R]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return block_on(method(self._client, *args, **kwargs))

    return call


def _unchanged(
    method: Callable[Concatenate[AsyncClient, P], R],
) -> Callable[Concatenate["Client", P], R]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return method(self._client, *args, **kwargs)

    return call


class Client:
    """A blocking client with the methods of `AsyncClient`. Threads may share one.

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
        self._client = AsyncClient(url, token, sender=sender, sigv4=sigv4, retries=retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    delegate = _blocking(AsyncClient.delegate)
    stream = _unchanged(AsyncClient.stream)
    follow = _unchanged(AsyncClient.follow)
    submit = _blocking(AsyncClient.submit)
    route = _blocking(AsyncClient.route)
    search = _blocking(AsyncClient.search)
    outcome = _blocking(AsyncClient.outcome)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    feedback = _blocking(AsyncClient.feedback)
    post_result = _blocking(AsyncClient.post_result)
    verify_callback = _blocking(AsyncClient.verify_callback)
    call = _blocking(AsyncClient.call)
    close = _blocking(AsyncClient.close)
