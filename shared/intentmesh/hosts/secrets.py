"""Secrets from the environment, Secrets Manager or SSM, and the mesh's own key."""

import codecs
import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from intentmesh.ports.runtime import SecretMissing
from intentmesh_core.catalogue.config import SecretRef

KEY_BYTES = 32
TOKEN_FILE_BYTES = 16_384
CACHE_S = 60  # how long a rotated secret may still be used


class HostSecrets:
    """The mesh key comes from `key_secret`, or `key_file`, or else lasts as long as this object."""

    def __init__(self, key_file: Path | None = None, key_secret: str | None = None) -> None:
        self._key_file = key_file
        self._key_secret = key_secret
        self._key: bytes | None = None

    async def read(self, ref: SecretRef) -> str:
        if ref.token_env:
            where, value = f"The environment variable {ref.shown_name}", os.getenv(ref.token_env)
        elif ref.token_file:
            where = f"The file {ref.shown_name}"
            value = _read_token_file(ref.token_file, where)
        elif ref.token_secret or ref.token_parameter:
            # Imported here, so that a mesh with no secret on AWS never loads the SDK.
            from intentmesh.aws import parameters

            where, value = await parameters.read(ref, max_age_s=CACHE_S)
        else:
            raise SecretMissing(
                "No secret is named. Set token_env, token_secret or token_parameter."
            )
        # Strip the value: one pasted from a file ends with a newline, which a header cannot hold.
        if not value or not value.strip():
            raise SecretMissing(f"{where} is empty or not set. Set it where the mesh runs.")
        return value.strip()

    async def mesh_key(self) -> bytes:
        if self._key is None:
            if self._key_secret:
                text = await self.read(SecretRef(token_secret=self._key_secret))
                self._key = hashlib.sha256(text.encode()).digest()
            elif self._key_file:
                self._key = _file_key(self._key_file)
            else:
                self._key = os.urandom(KEY_BYTES)
        return self._key


def _read_token_file(path: str, where: str) -> str:
    """Read one line of plain text. Anything else is refused, so that no other file gets sent."""
    try:
        # Without O_NONBLOCK, opening a named pipe would stop the event loop.
        with open(
            path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
        ) as file:
            raw = (file.read(TOKEN_FILE_BYTES + 1) or b"").removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise SecretMissing(f"{where} cannot be read: {error.strerror}.") from error
    if len(raw) > TOKEN_FILE_BYTES or not re.fullmatch(rb"[!-~]*", raw.strip()):
        raise SecretMissing(f"{where} must hold one token, with no spaces, and nothing else.")
    return raw.decode()


def _file_key(path: Path) -> bytes:
    try:
        if not path.exists():
            # Write a private temporary file, then link it into place. If processes race, one
            # wins, and none reads half a key.
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name) as draft:
                draft.write(os.urandom(KEY_BYTES))
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        key = path.read_bytes()
    except OSError as error:
        raise SecretMissing(
            f"The mesh's key file {path} cannot be used: {error.strerror}."
        ) from error
    if len(key) != KEY_BYTES:
        raise SecretMissing(
            f"{path} does not hold a key of {KEY_BYTES} bytes. Restore it, or remove it to get a "
            "new key."
        )
    return key
