"""Peers, config, history and the console: every path that no other function takes."""

import intentmesh.hosts.aws.collector  # noqa: F401
from intentmesh.api.app import AREAS, endpoints_of
from intentmesh.hosts.aws.gateway import Gateway, cut_off_in_time
from intentmesh.hosts.aws.host import Host

# Leave out the endpoints that delegate, because this function's role cannot finish a delivery.
# The gateway would send them here for an oddly encoded path, such as /v1/%64elegate.
delegating = ("native.delegations", "chat.endpoints", "a2a.endpoints", "mcp.endpoints")
areas = [area for area in AREAS if area not in delegating]
endpoints = [endpoint for endpoint in endpoints_of(areas) if endpoint.path != "/api/mesh/intent"]

host = Host("admin")
handler = Gateway(host, [cut_off_in_time(endpoint) for endpoint in endpoints])
