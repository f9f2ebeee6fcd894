"""Where a stack keeps things. Functions read it from the environment, and the CLI from outputs."""

import os
from typing import NamedTuple, Self

from intentmesh.hosts.secrets import HostSecrets
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import Clock, Telemetry
from intentmesh.storage.aws import open_aws


class Settings(NamedTuple):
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
        store = open_aws(
            table=self.table,
            bucket=self.bucket,
            queue_url=self.queue_url,
            clock=clock,
            shards=int(self.shards),
        )
        secrets = HostSecrets(key_secret=self.key_secret)
        return Mesh(store, secrets=secrets, telemetry=telemetry, clock=clock)
