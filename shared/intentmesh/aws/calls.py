"""One call to DynamoDB, S3 or SQS: in a thread, repeated only where that is safe."""

import asyncio
import random
from collections.abc import Callable
from typing import Any, TypeVar

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
)

from intentmesh.aws import clients
from intentmesh.ports import store_deadline
from intentmesh.ports.storage import StoreUnavailable

T = TypeVar("T")

TRIES = 3
MIN_WAIT_S, MAX_WAIT_S = 1.25, 600.0
# Errors with which a service rejects a request before applying it.
_THROTTLES = {
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "SlowDown",
    "ThrottlingException",
}


async def call(service: str, work: Callable[[Any], T], *, repeatable: bool) -> T:
    """Run `work` with the service's client. A failure of AWS is raised as `StoreUnavailable`.

    Work that is not `repeatable` is tried again only after a failure that proves it did not apply.
    """
    try:
        async with asyncio.timeout(store_deadline.allowed_s(MIN_WAIT_S, MAX_WAIT_S)):
            return await _call_with_retries(service, work, repeatable)
    except TimeoutError as error:
        raise StoreUnavailable(f"{service} did not answer in time.") from error


async def _call_with_retries(service: str, work: Callable[[Any], T], repeatable: bool) -> T:
    tries = 0
    while True:
        try:
            return await clients.in_thread(lambda: work(clients.client(service)))
        except (BotoCoreError, ClientError) as error:
            tries += 1
            if tries == TRIES or not (
                never_arrived(error) or (repeatable and _is_transient(error))
            ):
                raise StoreUnavailable(f"{service} failed: {clients.error_code(error)}.") from error
        await back_off(tries)


async def back_off(tries: int) -> None:
    await asyncio.sleep(random.uniform(0, 0.025 * 2**tries))


def never_arrived(error: BotoCoreError | ClientError) -> bool:
    unconnected = isinstance(error, ConnectTimeoutError | EndpointConnectionError)
    return unconnected or clients.error_code(error) in _THROTTLES


def _is_transient(error: BotoCoreError | ClientError) -> bool:
    if isinstance(error, ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) >= 500
    return True
