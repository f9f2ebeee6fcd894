"""The JSON of a catalogue or of a config file, kept in one piece for each peer.

A change then encodes, stores and parses only the peers that differ.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from pydantic_core import to_json

from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, Peer
from intentmesh_core.catalogue.config import PeerSpec
from intentmesh_core.model.decimals import collector_paused

WithPeers = TypeVar("WithPeers", Catalogue, MeshFile)


class Pieces(NamedTuple):
    """A JSON object that ends in a list of peers.

    JSON that an earlier release stored is all in `start`, and so is a file without `peers`.
    """

    start: bytes
    peers: Sequence[bytes] = ()
    end: bytes = b""

    @classmethod
    def of_catalogue(cls, catalogue: Catalogue, known: Mapping[int, bytes]) -> Self:
        """`known` has the JSON of some peers, by the `id()` of each."""

        def encoded(peer: Peer) -> bytes:
            return known.get(id(peer)) or to_json(peer.model_dump(exclude_defaults=True))

        settings = catalogue.model_dump(exclude_defaults=True, exclude={"peers"})
        return cls._around(settings, list(map(encoded, catalogue.peers)))

    @classmethod
    def of_file(cls, file: MeshFile) -> Self:
        """The file with only the keys that it wrote."""
        # Dumping to Python first keeps money as Decimal, which `to_json` writes digit for digit.
        data = file.model_dump(exclude_unset=True)
        if "peers" not in data:
            return cls(to_json(data))
        return cls._around(data, list(map(to_json, data.pop("peers"))))

    @classmethod
    def _around(cls, settings: dict[str, Any], peers: list[bytes]) -> Self:
        return cls(to_json(settings | {"peers": []}).removesuffix(b"]}"), peers, b"]}")

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        start, _, rest = line.partition(b"\t")
        peers, _, end = rest.rpartition(b"\t")
        return cls(start, peers.split(b",\t") if peers else [], end)

    def line(self) -> bytes:
        """The same JSON with tabs between the pieces. It has no other tab, and no line break."""
        return b"\t".join([self.start, b",\t".join(self.peers), self.end])

    def json(self) -> bytes:
        return b"".join([self.start, b",".join(self.peers), self.end])

    def size(self) -> int:
        return len(self.start) + sum(map(len, self.peers)) + len(self.peers[1:]) + len(self.end)

    def same_json(self, other: Self) -> bool:
        return self == other or self.json() == other.json()

    def abbreviated(self, base: Self) -> Self:
        """Replace each peer that `base` has by its place there."""
        places = {peer: b"%d" % place for place, peer in enumerate(base.peers)}
        return self._replace(peers=[places.get(peer, peer) for peer in self.peers])

    def expanded(self, base: Self) -> Self:
        """Undo `abbreviated`."""
        peers = [base.peers[int(peer)] if peer.isdigit() else peer for peer in self.peers]
        return self._replace(peers=peers)

    def parse(self, shape: type[WithPeers], known: Mapping[bytes, PeerSpec]) -> WithPeers:
        """Parse it, taking the peers that are `known` by their JSON as they are."""
        new = [peer for peer in self.peers if peer not in known]
        with collector_paused():
            parsed = shape.model_validate_json(self._replace(peers=new).json())
        if len(new) == len(self.peers):
            return parsed
        by_json = {**known, **dict(zip(new, parsed.peers, strict=True))}
        return parsed.model_copy(update={"peers": [by_json[peer] for peer in self.peers]})
