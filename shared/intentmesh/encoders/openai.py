"""An endpoint that speaks OpenAI's embeddings API, as Ollama, vLLM and most hosts do."""

from collections.abc import Sequence

from pydantic_core import from_json, to_json

from intentmesh.encoders.base import EncoderFailure, as_matrix
from intentmesh.net.client import HttpClient
from intentmesh.net.exchange import HttpFailure
from intentmesh.ports.runtime import SecretMissing, Secrets
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.learned.arrays import Array

_BAD_INPUT = (400, 413, 422)


class OpenAiEncoder:
    batch_size = 32
    batches_at_once = 4

    def __init__(self, settings: EncoderSettings, http: HttpClient, secrets: Secrets) -> None:
        self._settings, self._http, self._secrets = settings, http, secrets
        base, mark, query = (settings.url or "").partition("?")
        self._url = f"{base.rstrip('/').removesuffix('/embeddings')}/embeddings{mark}{query}"
        self.identity = f"{self._url} {settings.model}"

    async def encode(self, texts: Sequence[str], timeout_s: float) -> Array:
        headers = {"Content-Type": "application/json"}
        body = to_json({"model": self._settings.model, "input": texts})
        try:
            if self._settings.places:
                headers["Authorization"] = f"Bearer {await self._secrets.read(self._settings)}"
            reply = await self._http.request(
                "POST", self._url, headers=headers, body=body, timeout_s=timeout_s, guard=None
            )
        except SecretMissing as error:
            message = "The encoder's token is not where matching.encoder says. Put it there."
            raise EncoderFailure(message) from error
        except HttpFailure as failure:
            message = f"The encoder gave no answer ({failure.outcome}). Check matching.encoder.url."
            raise EncoderFailure(message) from failure
        if reply.status != 200:
            raise EncoderFailure(
                f"The encoder answered HTTP {reply.status}. Check it, and matching.encoder.",
                outage=reply.status not in _BAD_INPUT,
            )
        try:
            items = sorted(from_json(reply.body)["data"], key=lambda item: item.get("index", 0))
            vectors = [item["embedding"] for item in items]
        except (AttributeError, KeyError, TypeError, ValueError):
            vectors = []
        return as_matrix(vectors, len(texts))
