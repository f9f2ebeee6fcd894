"""The interface of a transport that keeps sessions or processes between calls."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from intentmesh.ports.runtime import Telemetry
from intentmesh.ports.transport import Transport
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.commands import Command


@dataclass(slots=True)
class TransportHost:
    """What such a transport shares with the process that runs the mesh."""

    telemetry: Telemetry = field(default_factory=Telemetry)
    # The commands that may be run, by peer id. Only `serve` sets them, from its own file.
    commands: Mapping[str, Command] = field(default_factory=dict)
    # The peers whose skills should be read again now. `serve` empties it.
    changed_peers: set[str] = field(default_factory=set)


class SessionTransport(Transport):
    host: TransportHost  # set before any method is called

    @abstractmethod
    def retain(self, catalogue: Catalogue) -> None:
        """Begin to end the sessions that are idle, or whose peers have changed or are gone."""
