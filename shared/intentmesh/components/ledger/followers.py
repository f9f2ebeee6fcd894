"""Counts the readers that follow each delegation on this instance."""

from weakref import WeakSet, WeakValueDictionary

from intentmesh_core.model import limits
from intentmesh_core.model.errors import MeshError


class Follower:
    """One reader's place. It is free once it is left, or once nothing refers to it."""

    def __init__(self, group: "WeakSet[Follower]") -> None:
        self._group = group
        group.add(self)

    def leave(self) -> None:
        self._group.discard(self)


class Followers:
    def __init__(self) -> None:
        # The references are weak, since a stream that is dropped unstarted runs no clean-up.
        self._groups: WeakValueDictionary[str, WeakSet[Follower]] = WeakValueDictionary()

    def join(self, record_id: str) -> Follower:
        """Raises `MeshError` past the limit."""
        group = self._groups.setdefault(record_id, WeakSet())
        if len(group) >= limits.FOLLOWERS:
            message = (
                f"This delegation is at its limit of {limits.FOLLOWERS} followers. Its work goes "
                "on. Close a stream, or ask for the outcome instead."
            )
            raise MeshError("rejected", "too_many_followers", message, http=429, retry_after_s=1)
        return Follower(group)
