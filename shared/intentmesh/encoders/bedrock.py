"""Amazon Titan and Cohere embedding models on Bedrock."""

import asyncio
from collections.abc import Sequence
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from pydantic_core import from_json, to_json

from intentmesh.aws import clients
from intentmesh.encoders.base import EncoderFailure, as_matrix
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.learned.arrays import Array


class BedrockEncoder:
    batches_at_once = 4

    def __init__(self, settings: EncoderSettings) -> None:
        self._settings = settings
        self._cohere = "cohere." in settings.model
        self.batch_size = 64 if self._cohere else 1  # Titan takes one text a call
        self.identity = f"bedrock {settings.model}"

    async def encode(self, texts: Sequence[str], timeout_s: float) -> Array:
        bodies: list[dict[str, Any]] = [{"inputText": text} for text in texts]
        if self._cohere:
            bodies = [
                {"texts": texts, "input_type": "classification", "embedding_types": ["float"]}
            ]
        try:
            async with asyncio.timeout(timeout_s):
                raw = await clients.in_thread(lambda: [self._invoke(b, timeout_s) for b in bodies])
        except (BotoCoreError, ClientError, TimeoutError) as error:
            code = clients.error_code(error)
            raise EncoderFailure(
                f"Bedrock gave no embedding ({code}). {self._advice(code)}",
                outage=code != "ValidationException",
            ) from error
        try:
            replies = [from_json(reply) for reply in raw]
            if self._cohere:
                vectors = replies[0]["embeddings"]["float"]
            else:
                vectors = [reply["embedding"] for reply in replies]
        except (KeyError, TypeError, ValueError):
            vectors = []
        return as_matrix(vectors, len(texts))

    def _advice(self, code: str) -> str:
        if code == "ThrottlingException":
            return "The model's quota is used up for now. Wait a minute, or raise the quota."
        advice = "Check matching.encoder, and that the mesh may call bedrock:InvokeModel."
        if code == "AccessDeniedException" and self._cohere:
            advice += " An administrator must call a Cohere model once, to subscribe the account."
        return advice

    def _invoke(self, body: dict[str, Any], timeout_s: float) -> bytes:
        region = self._settings.region
        reply = clients.client(
            "bedrock-runtime", read_timeout_s=timeout_s, region=region
        ).invoke_model(
            modelId=self._settings.model, body=to_json(body), contentType="application/json"
        )
        return bytes(reply["body"].read())
