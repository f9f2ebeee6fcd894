"""TLS settings for a peer whose certificate comes from a private certificate authority."""

import ssl
from functools import lru_cache
from pathlib import Path

from intentmesh.net.exchange import HttpFailure
from intentmesh_core.catalogue.config import PeerSpec


def private_ca(peer: PeerSpec) -> ssl.SSLContext | None:
    """A context that trusts the peer's CA beside the usual ones, or None if it names no CA."""
    if not (peer.ca_file or peer.ca_pem):
        return None
    try:
        changed_at = Path(peer.ca_file).stat().st_ctime_ns if peer.ca_file else 0
        return _context(peer.ca_file, peer.ca_pem, changed_at)
    except ssl.SSLError:
        raise HttpFailure("unsendable", "The peer's CA is not a certificate in PEM form.") from None
    except OSError as error:
        message = f"The peer's `ca_file` cannot be read: {error.strerror}."
        raise HttpFailure("unsendable", message) from None


@lru_cache(maxsize=64)
def _context(file: str | None, pem: str | None, _changed_at: int) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(cafile=file, cadata=pem)
    return context
