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
LEAST_WAIT_S, MOST_WAIT_S = 1.25, 600.0
# The service turned the request away, so it did not apply.
_THROTTLES = {
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "SlowDown",
    "ThrottlingException",
}


async def call(service: str, work: Callable[[Any], T], *, repeatable: bool) -> T:
    """Give `work` the service's client. Any failure that it lets out is `StoreUnavailable`.

    Work that is not `repeatable` is tried again only after a failure that proves it did not apply.
    """
    try:
        async with asyncio.timeout(store_deadline.allowed_s(LEAST_WAIT_S, MOST_WAIT_S)):
            return await _tried(service, work, repeatable)
    except TimeoutError as error:
        raise StoreUnavailable(f"{service} did not answer in time.") from error


async def _tried(service: str, work: Callable[[Any], T], repeatable: bool) -> T:
    tries = 0
    while True:
        try:
            return await clients.in_thread(lambda: work(clients.client(service)))
        except (BotoCoreError, ClientError) as error:
            tries += 1
            if tries == TRIES or not (never_arrived(error) or (repeatable and _passing(error))):
                raise StoreUnavailable(f"{service} failed: {clients.error_code(error)}.") from error
        await back_off(tries)


async def back_off(tries: int) -> None:
    await asyncio.sleep(random.uniform(0, 0.025 * 2**tries))


def never_arrived(error: BotoCoreError | ClientError) -> bool:
    unconnected = isinstance(error, ConnectTimeoutError | EndpointConnectionError)
    return unconnected or clients.error_code(error) in _THROTTLES


def _passing(error: BotoCoreError | ClientError) -> bool:
    if isinstance(error, ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) >= 500
    return True
