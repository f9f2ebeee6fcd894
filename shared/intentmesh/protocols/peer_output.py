"""Passes on what a peer streams, within the size limit and with its credentials redacted."""

from collections.abc import Iterable
from typing import Any

from intentmesh.net.exchange import reply_too_large
from intentmesh.ports.transport import Observer
from intentmesh.protocols.peer_response import REDACTED, redact_json, spellings
from intentmesh_core.model import limits

# A shorter credential is left in the output, since it could be an ordinary word of the answer.
SECRET_CHARS = 8
PROGRESS_CHARS = 2_000


class PeerOutput:
    """One attempt's `delta` and `progress` events. A credential may be split across several."""

    def __init__(self, observer: Observer, credentials: Iterable[str]) -> None:
        self._observer = observer
        self._credentials: Iterable[str] = ()
        self._secrets: list[str] = []
        self.watch_for(credentials)
        self._bytes = 0
        self._held_back = ""  # the end of the output, while it may be the start of a credential
        self._progress_end = ""  # the same for the progress messages, which are not held back

    def watch_for(self, credentials: Iterable[str]) -> None:
        """Redact these from now on. Each further request of an attempt may bring a new token."""
        if credentials is not self._credentials:
            self._credentials = credentials
            self._secrets = spellings(each for each in credentials if len(each) >= SECRET_CHARS)

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def delta(self, text: str) -> None:
        """Pass on the next piece of the output. Raises `HttpFailure` past the size limit."""
        self._bytes += len(text) if text.isascii() else len(text.encode())
        if self._bytes > limits.REPLY_BYTES:
            raise reply_too_large()
        if self._secrets:
            text = self.redact(self._held_back + text)
            self._held_back = self.unfinished_secret(text)
            text = text.removesuffix(self._held_back)
        if text:
            self._observer.delta(text)

    def finish(self) -> None:
        """Pass on what was held back. Call it only when the output is whole."""
        if self._held_back:
            self._observer.delta(self._held_back)
            self._held_back = ""

    def progress(self, message: str | None, fraction: float | None = None) -> None:
        """Pass on a report. Its spaces are kept, as some agents send their words this way."""
        if message and self._secrets:
            joined = self.redact(self._progress_end + message)
            message = joined.removeprefix(self._progress_end)
            self._progress_end = self.unfinished_secret(joined)
            if len(self._progress_end) >= SECRET_CHARS:
                message = message[: -len(self._progress_end)]
        if message or fraction is not None:
            self._observer.progress(message[:PROGRESS_CHARS] if message else None, fraction)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text

    def redact_json(self, value: Any) -> Any:
        """Redact the strings in a result, which repeats what was streamed."""
        return redact_json(value, self.redact) if self._secrets else value

    def unfinished_secret(self, text: str) -> str:
        """The longest end of `text` that a credential starts with."""
        earliest = len(text)
        for secret in self._secrets:
            at = text.find(secret[0], max(len(text) - len(secret) + 1, 0), earliest)
            while at >= 0 and not secret.startswith(text[at:]):
                at = text.find(secret[0], at + 1, earliest)
            if at >= 0:
                earliest = at
        return text[earliest:]
