"""Gives a client's retry the idempotency key of its first try, and each new request a new one.

OpenAI's clients send no key, but count their tries in a header. A first try stores a new key under
a digest of its request before anything is sent. A retry reads that key, on any instance.
"""

from typing import NamedTuple

from pydantic_core import from_json, to_json

from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, new_token
from intentmesh.ports.update import update
from intentmesh_core.delivery.record import REPLAY_S
from intentmesh_core.model import limits
from intentmesh_core.model.digests import short_digest

USUAL_TIMEOUT_S = 600  # of the official clients
# Between two tries a client may spend this long on Retry-After, connecting and sending.
PAUSE_S = 120 + limits.ARRIVAL_S


class Try(NamedTuple):
    retries: int  # how many tries the client has made before this one
    timeout_s: float  # how long it waits for each


class _LatestKey(NamedTuple):
    key: str
    made_at: float
    lacks_first_try: bool  # a retry made it, so the first try may still be on its way

    def belongs_to(self, this: Try, now: float) -> bool:
        if this.retries:
            return now - self.made_at <= this.retries * (this.timeout_s + PAUSE_S)
        return self.lacks_first_try and now - self.made_at <= limits.ARRIVAL_S


async def key_for(mesh: Mesh, caller_id: str, user: str | None, body: bytes, this: Try) -> str:
    """The key of this try. Raises `StoreUnavailable`, and nothing may be sent without a key."""
    place = Key(f"retry#{short_digest(to_json([caller_id, user]) + body)}")
    key = new_key = f"chat-{new_token(16)}"

    async def choose(item: Item | None) -> Item | None:
        nonlocal key
        now, latest = mesh.clock.now(), item and _LatestKey(*from_json(item.data))
        if latest and latest.belongs_to(this, now):
            key = latest.key
            if this.retries:
                return None
            chosen = latest._replace(lacks_first_try=False)
        else:
            key, chosen = new_key, _LatestKey(new_key, now, lacks_first_try=this.retries > 0)
        return Item(place, to_json(chosen), new_token(), now + REPLAY_S)

    # The claim that follows is flushed to disk, which makes this write durable too.
    await update(mesh.store.table, place, choose, current=None, sync=False, resend=True)
    return key
