"""Delegations in every protocol, and their outcomes."""

import intentmesh.hosts.aws.collector
import intentmesh.net.pool  # noqa: F401  # loaded now, while Lambda gives more CPU
from intentmesh.api.app import endpoints_of
from intentmesh.hosts.aws.gateway import Gateway
from intentmesh.hosts.aws.host import Host

host = Host("ingest", delivers=True)
handler = Gateway(
    host,
    endpoints_of(
        [
            "native.delegations",
            "chat.endpoints",
            "hercules.endpoints",
            "a2a.endpoints",
            "mcp.endpoints",
        ]
    ),
)
