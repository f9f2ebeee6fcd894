"""Queued delegations and callbacks."""

from functools import partial
from typing import Any

import intentmesh.hosts.aws.collector
import intentmesh.net.pool  # noqa: F401  # loaded now, while Lambda gives more CPU
from intentmesh.hosts.aws.host import Event, Host
from intentmesh.hosts.aws.worker import take_message

host = Host("worker", delivers=True)


def handler(event: Event, context: Any) -> Event:
    return host.run_batch(event, context, partial(take_message, host, context))
