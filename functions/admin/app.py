"""Peers, config, history and the console: every path that no other function takes."""

from intentmesh.api.app import AREAS, endpoints_of
from intentmesh.hosts.aws.gateway import Gateway, cut_off_in_time
from intentmesh.hosts.aws.host import Host

# An oddly spelled path, such as /v1/%64elegate, also ends here. This role cannot finish a delivery.
areas = [
    area for area in AREAS if area not in ("native.delegations", "a2a.endpoints", "mcp.endpoints")
]
endpoints = [row for row in endpoints_of(areas) if row.path != "/api/mesh/intent"]

host = Host("admin")
handler = Gateway(host, [cut_off_in_time(row) for row in endpoints])
