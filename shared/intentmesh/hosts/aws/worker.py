"""Runs the job of one SQS message."""

import asyncio
from contextlib import suppress
from typing import Any

from intentmesh.aws import calls
from intentmesh.hosts.aws.host import Event, Host, seconds_left, work_seconds
from intentmesh.hosts.messages import handle_message
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.storage.rules import LONGEST_DELAY_S
from intentmesh_core.delivery.record import LEASE_S

FIRST_RETRY_S = 5


async def take_message(host: Host, context: Any, record: Event) -> None:
    """Run the message's job, extending the message's visibility timeout by one lease at a time.

    The queue's own timeout must cover a worker's longest run, and a killed worker's job would wait
    that long. If the message reappears while its job runs, the lease stops a second send.
    """
    until = host.mesh.clock.now() + work_seconds(seconds_left(context))
    working = asyncio.create_task(handle_message(host.mesh, record["body"], until=until))
    while not working.done():
        await _set_visibility_timeout(host, record, LEASE_S)
        await asyncio.wait([working], timeout=LEASE_S / 3)
    if error := working.exception():
        tries = int(record["attributes"]["ApproximateReceiveCount"])
        await _set_visibility_timeout(
            host, record, min(FIRST_RETRY_S * 2 ** (tries - 1), LONGEST_DELAY_S)
        )
        raise error


async def _set_visibility_timeout(host: Host, record: Event, seconds: int) -> None:
    request = {
        "QueueUrl": host.settings.queue_url,
        "ReceiptHandle": record["receiptHandle"],
        "VisibilityTimeout": seconds,
    }
    with suppress(StoreUnavailable):
        await calls.call(
            "sqs", lambda sqs: sqs.change_message_visibility(**request), repeatable=True
        )
