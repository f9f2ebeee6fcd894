"""Digests that name things. Stores and configs hold them, so they must never change."""

import hashlib


def short_digest(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()[:32]


def token_digest(token: str) -> str:
    """What a caller's `token_sha256` holds."""
    return hashlib.sha256(token.encode()).hexdigest()
