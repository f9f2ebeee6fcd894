"""boto3 clients, made on first use, with the SDK's own retries off.

The SDK repeats a write that timed out, which would count an add twice or run a Lambda peer twice.
Callers repeat only what they know to be safe.
"""

import asyncio
import base64
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from pydantic_core import from_json

if TYPE_CHECKING:
    import boto3

T = TypeVar("T")

CONNECT_TIMEOUT_S = 1.5
THREADS = 64
# Lambda drops idle connections without telling a frozen function. A request sent on one is reset,
# and cannot be told from one that ran. So no connection is reused after this long.
MAX_CONNECTION_AGE_S = 15.0

# AWS calls get a pool of their own, as the loop's default pool may have only five threads.
_threads = ThreadPoolExecutor(THREADS, thread_name_prefix="aws")
# Clients are safe to share between threads. The session that makes them is not.
_session_lock = threading.RLock()
_chosen: dict[str, str | None] = {}
_emptied_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()  # by client, by the wall clock


@cache
def session() -> "boto3.Session":
    import boto3

    # Honour AWS_REGION, as the SAM CLI does. By itself boto3 reads only AWS_DEFAULT_REGION.
    region = _chosen.get("region") or os.environ.get("AWS_REGION")
    return boto3.Session(profile_name=_chosen.get("profile"), region_name=region)


def client(service: str, *, read_timeout_s: float = 3, region: str | None = None) -> Any:
    """The shared client for a service. Ask for it before each call, which drops old connections."""
    with _session_lock:
        shared, now = _client(service, read_timeout_s, region), time.time()
        if abs(now - _emptied_at.setdefault(shared, now)) > MAX_CONNECTION_AGE_S:
            shared.close()  # this empties its pool; the client and calls in flight go on
            _emptied_at[shared] = now
        return shared


def credentials() -> Any:
    """This process's AWS credentials as they are now, or None."""
    with _session_lock:
        found = session().get_credentials()
    return found and found.get_frozen_credentials()


def choose(*, profile: str | None = None, region: str | None = None) -> None:
    """Start a new session. What is not chosen here is read from the environment again."""
    _chosen.update(profile=profile, region=region)
    _client.cache_clear()
    session.cache_clear()


def error_code(error: BaseException) -> str:
    """AWS's name for a failure, or the SDK's. Unlike the message, it names no account or URL."""
    response = getattr(error, "response", None) or {}
    return response.get("Error", {}).get("Code") or type(error).__name__


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, work)


@cache
def _client(service: Any, read_timeout_s: float, region: str | None) -> Any:
    from botocore.config import Config

    config = Config(
        connect_timeout=CONNECT_TIMEOUT_S,
        read_timeout=read_timeout_s,
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=THREADS,
        tcp_keepalive=True,
        parameter_validation=service != "dynamodb",  # it is half of a batch read's CPU time
    )
    new_client = session().client(service, region_name=region, config=config)
    new_client.meta.events.register("before-parse.dynamodb.Query", _parse_page)
    return new_client


def _parse_page(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    """Parse a Query response in place of the SDK, whose own parser takes seven times as long."""
    if response_dict["status_code"] != 200:
        return
    page, response_dict["body"] = from_json(response_dict["body"]), b"{}"
    for item in page["Items"]:
        for value in item.values():
            if "B" in value:
                value["B"] = base64.b64decode(value["B"])
    customized_response_dict.update(page)
