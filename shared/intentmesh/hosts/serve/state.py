"""A mesh on a state file, with the key that belongs to that state and a careful sweep."""

import hashlib
import re
from pathlib import Path

from intentmesh.hosts.secrets import HostSecrets
from intentmesh.hosts.serve.clock import JumpFilter, SteadyClock
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import Clock, SecretMissing, Telemetry
from intentmesh.ports.storage import Item, Key, Sweep, Table, new_token
from intentmesh.storage.opening import open_store
from intentmesh_core.model.errors import invalid

SWEEP_HOLD_S = 1800
_NOTE_EVERY = 60  # sweeps

_KEY_DIGEST = Key("mesh-key")  # its version is the digest of the key, once one has been used
_LAST_RUN = Key("last-run")  # its data is a recent time at which a mesh ran on this state
# `Path` has turned the two slashes of a URL into one.
_NOT_A_FILE = re.compile(r"[A-Za-z][\w+.:-]+:([/\\]|$)|file:|:memory:$")


def check_state_path(state: Path) -> None:
    if _NOT_A_FILE.match(str(state)):
        # Do not repeat the value, as a database's URL may hold a password.
        raise invalid(
            "bad_state",
            "--state takes the path of a local SQLite file, as in mesh.db, not a URL. For a store "
            "that machines share, deploy a stack on AWS.",
        )


def key_file(state: Path) -> Path:
    return state.with_name(f"{state.name}.key")


class StateSecrets(HostSecrets):
    """Makes the key file when a key is first needed, and from then on accepts only that key."""

    def __init__(self, state: Path, table: Table) -> None:
        self._path, self._table, self._checked = key_file(state), table, False
        super().__init__(key_file=self._path)

    async def mesh_key(self) -> bytes:
        if self._checked:
            return await super().mesh_key()
        known = await self._table.get(_KEY_DIGEST)
        if known and not self._path.exists():
            raise self._lost("is missing")
        key = await super().mesh_key()
        digest = hashlib.sha256(key).hexdigest()
        if known is None:
            _, known = await self._table.put(Item(_KEY_DIGEST, version=digest), if_version=None)
        if known and known.version != digest:
            raise self._lost("belongs to another state")
        self._checked = True
        return key

    async def check_key(self) -> None:
        """Raise `SecretMissing` if the state has used a key that is not there."""
        if self._path.exists() or await self._table.get(_KEY_DIGEST):
            await self.mesh_key()

    async def forget_key(self) -> None:
        await self._table.delete(_KEY_DIGEST)

    def _lost(self, problem: str) -> SecretMissing:
        return SecretMissing(
            f"The state's key file {self._path} {problem}. Restore it from a backup. If it is "
            "lost, serve once with --new-key: queued jobs then lose their tokens, and callbacks "
            "are signed with a new key."
        )


class _Sweeper:
    """Erases expired data, but follows a jump of the clock only once it has lasted.

    A long time since the last run counts as a jump too: a machine may start with a wrong clock.
    """

    def __init__(self, table: Table, clock: Clock, sweep: Sweep) -> None:
        self._table, self._clock, self._sweep = table, clock, sweep
        self._filter: JumpFilter | None = None
        self._sweeps = 0

    async def __call__(self, until: float | None = None) -> int:
        now = until or self._clock.now()
        self._sweeps += 1
        if self._filter is None or self._sweeps % _NOTE_EVERY == 0:
            noted = await self._table.get(_LAST_RUN)
            if self._filter or noted is None:
                item = Item(_LAST_RUN, str(now).encode(), new_token())
                await self._table.put(item, if_version=noted.version if noted else None, sync=False)
            start = float(noted.data) if noted else now
            self._filter = self._filter or JumpFilter(start, SWEEP_HOLD_S)
        return await self._sweep(min(now, self._filter.follow(now)))


def open_mesh(state: Path, telemetry: Telemetry | None = None) -> Mesh:
    check_state_path(state)
    clock = SteadyClock()
    store = open_store(state, clock)
    if store.sweep:
        store = store._replace(sweep=_Sweeper(store.table, clock, store.sweep))
    return Mesh(store, secrets=StateSecrets(state, store.table), telemetry=telemetry, clock=clock)


async def check_key(mesh: Mesh, *, new_key: bool) -> None:
    """Refuse to serve a state without its key, unless the operator has given that key up."""
    assert isinstance(mesh.secrets, StateSecrets)
    if new_key:
        await mesh.secrets.forget_key()
    try:
        await mesh.secrets.check_key()
    except SecretMissing as error:
        raise invalid("no_mesh_key", str(error)) from None
