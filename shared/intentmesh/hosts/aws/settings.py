"""A stack's resources. Functions read them from the environment, and the CLI from its outputs."""

import os
from typing import NamedTuple, Self

from intentmesh.hosts.secrets import HostSecrets
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import Clock, Telemetry
from intentmesh.storage.opening import AwsLocation, open_store


class StackSettings(NamedTuple):
    stack: str
    table: str
    bucket: str
    queue_url: str
    event_bus: str
    key_secret: str
    shards: str

    @classmethod
    def from_environment(cls) -> Self:
        names = [f"INTENTMESH_{field.upper()}" for field in cls._fields]
        if missing := [name for name in names if not os.environ.get(name)]:
            raise RuntimeError(f"Set {', '.join(missing)}, as template.yaml does.")
        return cls(*(os.environ[name] for name in names))

    def open_mesh(self, telemetry: Telemetry | None = None) -> Mesh:
        clock = Clock()
        location = AwsLocation(self.table, self.bucket, self.queue_url, int(self.shards))
        secrets = HostSecrets(key_secret=self.key_secret)
        return Mesh(open_store(location, clock), secrets=secrets, telemetry=telemetry, clock=clock)
