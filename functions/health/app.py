"""Peers' health: over HTTP, from EventBridge, in SQS batches, and probed once a minute."""

from typing import Any

import intentmesh.hosts.aws.collector  # noqa: F401
from intentmesh.admin.upkeep import upkeep
from intentmesh.api.app import endpoints_of
from intentmesh.hosts.aws.gateway import Gateway
from intentmesh.hosts.aws.health_events import take_event
from intentmesh.hosts.aws.host import Event, Host, seconds_left

STOP_EARLY_S = 8.0  # leaves the upkeep time to store its progress

host = Host("health")
gateway = Gateway(host, endpoints_of(["native.health", "hercules.endpoints"]))


def handler(event: Event, context: Any) -> Event | None:
    if "httpMethod" in event:
        return gateway(event, context)
    if "Records" in event:
        return host.run_batch(event, context, lambda record: take_event(host.mesh, record["body"]))
    if event.get("source") == "aws.events":
        host.run(upkeep(host.mesh, within_s=seconds_left(context) - STOP_EARLY_S), context)
    else:
        host.run(take_event(host.mesh, event), context)
    return None
