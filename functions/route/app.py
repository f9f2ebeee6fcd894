"""Dry runs: which peer would get a request, and why. Its role cannot invoke a peer."""

import intentmesh.hosts.aws.collector  # noqa: F401
from intentmesh.api.app import endpoints_of
from intentmesh.hosts.aws.gateway import Gateway
from intentmesh.hosts.aws.host import Host

host = Host("route")
handler = Gateway(host, endpoints_of(["native.delegations", "hercules.endpoints"]))
