"""Peers that are commands. The mesh runs only those in the file that `serve` was started with.

The catalogue has a copy of each command, to show it and to notice a change. That copy is never run,
so neither the API nor anyone who can write to the store can make the mesh start a program.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from intentmesh_core.catalogue.config import PeerSpec
from intentmesh_core.model.errors import MeshError, forbidden

COMMAND_FIELDS = ("command", "env", "env_from", "cwd")
STILL_STARTING = "starting"  # the code of a failure to read a command's tools so far
NO_ANSWER = "No answer came within"  # in the cause of every failure by silence
ONLY_FROM_THE_FILE = (
    "A `command` runs only from the config file that `intentmesh serve` was started with."
)
NOT_ON_LAMBDA = "Lambda keeps no process between calls, so there give the server's `url`."


class Command(NamedTuple):
    words: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    env_from: tuple[str, ...]
    cwd: str | None
    config_folder: str

    @property
    def program(self) -> str:
        """The command's name for messages, which reach callers. Its arguments stay out of them."""
        return self.words[0].replace("\\", "/").rpartition("/")[2]


def command_of(peer: PeerSpec, config_folder: str) -> Command:
    env = tuple(sorted(peer.env.items()))
    return Command(tuple(peer.command), env, tuple(peer.env_from), peer.cwd, config_folder)


def commands_in(peers: Iterable[PeerSpec], config_folder: str) -> dict[str, Command]:
    """The commands of a config file, by peer id."""
    return {peer.id: command_of(peer, config_folder) for peer in peers if peer.command}


def command_refused(peer_id: str) -> MeshError:
    message = f"{peer_id}: {ONLY_FROM_THE_FILE} Write it there. {NOT_ON_LAMBDA}"
    return forbidden("command_not_allowed", message)


def refuse_other_commands(peers: Iterable[PeerSpec], served: Mapping[str, Command]) -> None:
    """Raise `MeshError` if a peer has a command other than the one that the served file has."""
    for peer in peers:
        known = served.get(peer.id)
        if peer.command and not (known and known == command_of(peer, known.config_folder)):
            raise command_refused(peer.id)
