"""The name of an index, which also gives the names of its blobs."""

from typing import NamedTuple, Self

NO_MODEL = "none"


class IndexName(NamedTuple):
    """The fingerprint of an index's texts, its model's tag and a nonce.

    The nonce makes each name unique, so that a new index never takes the name of a swept blob.
    """

    texts: str
    model: str
    nonce: str  # empty for an index that is not stored
    # For a delta, the name of the whole index that it builds on. A delta's own blob holds only the
    # vectors of its new texts, so without a model it has none.
    base: str = ""

    @classmethod
    def parse(cls, name: str | None) -> Self:
        own, _, base = (name or "").partition("+")
        parts = own.removeprefix("index/").split("-")
        texts, model, nonce = parts if len(parts) == 3 else ("", NO_MODEL, "")
        return cls(texts, model, nonce, base)

    def __str__(self) -> str:
        return f"{self._own}+{self.base}" if self.base else self._own

    @property
    def _own(self) -> str:
        return f"index/{self.texts}-{self.model}-{self.nonce}"

    @property
    def whole(self) -> str:
        return self.base or self._own

    @property
    def outline(self) -> str:
        return f"{self.whole}.outline"

    @property
    def vectors(self) -> str | None:
        return self._own if self.base and self.model != NO_MODEL else None

    def blobs(self) -> dict[str, str]:
        """The names of the blobs that it may have, by kind."""
        if not self.nonce:
            return {}
        names = {"whole": self.whole, "outline": self.outline, "vectors": self.vectors}
        return {kind: name for kind, name in names.items() if name}
