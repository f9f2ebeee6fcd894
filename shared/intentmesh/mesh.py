"""One instance of the mesh: its store, its host's services and the parts built on them."""

from functools import cached_property
from random import Random
from typing import TYPE_CHECKING

from intentmesh.components.auth.token_replay import ReplayGuard
from intentmesh.components.backlog.dispatcher import Dispatcher
from intentmesh.components.budgets.budgets import Budgets
from intentmesh.components.budgets.reported_costs import ReportedCosts
from intentmesh.components.health.health import HealthTracker
from intentmesh.components.ledger.ledger import Ledger
from intentmesh.components.ledger.runs import Runs
from intentmesh.components.mailbox import Mailbox
from intentmesh.components.registry.matcher import Matcher
from intentmesh.components.registry.registry import Registry
from intentmesh.components.schemas.result_check import ResultChecker
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Background, Clock, Secrets, Telemetry
from intentmesh.ports.storage import Store
from intentmesh.ports.tracing import Tracer
from intentmesh.protocols.transports import Transports
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.limits import DAY_S

if TYPE_CHECKING:
    from intentmesh.components.auth.keys import Keys
    from intentmesh.components.auth.oidc import OidcVerifier


class Mesh:
    def __init__(
        self,
        store: Store,
        *,
        secrets: Secrets,
        telemetry: Telemetry | None = None,
        clock: Clock | None = None,
        rng: Random | None = None,
    ) -> None:
        self.store = store
        self.secrets = secrets
        self.telemetry = telemetry or Telemetry()
        self.clock = clock or Clock()
        self.rng = rng or Random()
        self.stopping = False  # set when the host is told to stop: start no job, end idle streams
        self.tracer: Tracer | None = None  # set by a host that exports spans
        self.config_refusal: str | None = None  # why the host did not apply its config file
        self.background = Background()
        self.http = HttpClient()
        self.transports = Transports(self.http, secrets, self.clock)
        self.transports.host.telemetry = self.telemetry
        self.checker = ResultChecker()
        self.matcher = Matcher(store.blobs, self.http, secrets, self.telemetry, self.clock)
        self.registry = Registry(
            store, self.clock, self.matcher, self.transports.discover, self.telemetry
        )
        self.health = HealthTracker(
            store.table, self.clock, self.rng, self.background, self.telemetry
        )
        self.dispatcher = Dispatcher(
            store, self.registry, self.health, self.clock, self.background, self.telemetry
        )
        self.ledger = Ledger(store, self.clock)
        self.runs = Runs(store.table, self.clock)
        self.replay_guard = ReplayGuard(store.table)
        self.budgets = Budgets(store.table, self.clock, self.rng)
        self.reported_costs = ReportedCosts(store.table, self.clock, self.background)
        self.registry.watchers += [self._set_retention, self.transports.retain]

    def _set_retention(self, catalogue: Catalogue) -> None:
        self.ledger.retention_s = catalogue.history.retention_days * DAY_S

    @cached_property
    def oidc(self) -> "OidcVerifier":
        from intentmesh.components.auth.oidc import OidcVerifier  # cryptography is slow to import

        return OidcVerifier(self.http, self.clock)

    def mailbox(self, caller_id: str, session: str) -> Mailbox:
        return Mailbox(self.store.table, self.clock, caller_id, session)

    async def keys(self) -> "Keys":
        from intentmesh.components.auth.keys import Keys

        return Keys(await self.secrets.mesh_key())

    async def close(self) -> None:
        await self.runs.close()
        await self.background.flush()
        await self.transports.close()
        await self.http.close()
        await self.checker.close()
        await self.store.close()
