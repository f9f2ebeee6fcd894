"""Encrypts queued jobs' tokens and signs callbacks, with keys derived from the mesh's own key."""

import base64
import hashlib
import hmac
import os
from typing import Any

import jwt
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from jwt.algorithms import OKPAlgorithm

from intentmesh_core.model.errors import MeshError

SIGNATURE_LIFE_S = 300
_NONCE_BYTES = 12


class Keys:
    def __init__(self, mesh_key: bytes) -> None:
        self._cipher = AESGCM(hmac.digest(mesh_key, b"seal", "sha256"))
        self._signer = Ed25519PrivateKey.from_private_bytes(
            hmac.digest(mesh_key, b"sign", "sha256")
        )
        self._key_id = hashlib.sha256(self._signer.public_key().public_bytes_raw()).hexdigest()[:16]

    def seal(self, token: str, record_id: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, token.encode(), record_id.encode())
        return base64.b64encode(sealed).decode()

    def unseal(self, sealed: str, record_id: str) -> str:
        raw = base64.b64decode(sealed)
        nonce, rest = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, rest, record_id.encode()).decode()
        except InvalidTag:
            message = (
                "The job's token was encrypted with another key than the mesh has now. Have an "
                "operator restore the mesh's key, or send the job again."
            )
            raise MeshError("error", "wrong_mesh_key", message) from None

    def sign(self, body: bytes, *, url: str, caller: str, now: float) -> str:
        """A JWT that ties one body to one address, for a few minutes."""
        claims = {
            "aud": url,
            "sub": caller,
            "iat": int(now),
            "exp": int(now) + SIGNATURE_LIFE_S,
            "body_sha256": hashlib.sha256(body).hexdigest(),
        }
        return jwt.encode(claims, self._signer, "EdDSA", headers={"kid": self._key_id})

    def key_set(self) -> dict[str, Any]:
        key = OKPAlgorithm.to_jwk(self._signer.public_key(), as_dict=True)
        return {"keys": [{**key, "kid": self._key_id, "alg": "EdDSA", "use": "sig"}]}
