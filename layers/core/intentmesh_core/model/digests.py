"""Digests that name things. Stores and configs hold them, so they must never change."""

import hashlib
from collections.abc import Iterable


def short_digest(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()[:32]


def digest_of_pieces(pieces: Iterable[bytes]) -> str:
    """The `short_digest` of the pieces, as if they were joined."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:32]


def token_digest(token: str) -> str:
    """What a caller's `token_sha256` holds."""
    return hashlib.sha256(token.encode()).hexdigest()
