"""A matcher over blobs in memory, and a stand-in for a hosted model."""

import re
import zlib

import numpy as np

from intentmesh.components.registry.matcher import Matcher
from intentmesh.hosts.secrets import HostSecrets
from intentmesh_core.catalogue.catalogue import Catalogue
from tests.support.meshes import RecordedTelemetry

SKILLS = [
    {
        "id": "weather",
        "description": "Get the weather forecast for a city",
        "examples": ["will it rain tomorrow"],
    },
    {"id": "billing", "description": "Invoices and refunds", "examples": ["I was charged twice"]},
    {"id": "translate", "description": "Translate text", "examples": ["put this into French"]},
]
_SYNONYMS = dict.fromkeys(["forecast", "rain", "drizzle", "umbrella"], "weather")


def offering(skills, id="peer", **fields):
    return {"id": id, "url": "http://127.0.0.1:9/", "trust": "trusted", "skills": skills, **fields}


class Blobs:
    def __init__(self, held):
        self.held, self.failure = held, None

    async def put(self, name, data, *, expires_at=None):
        self.held[name] = data

    async def get(self, name):
        if self.failure:
            raise self.failure
        return self.held.get(name)


class Bench:
    def __init__(self, blobs, http, clock):
        self.blobs, self.telemetry = Blobs(blobs), RecordedTelemetry()
        self.matcher = Matcher(self.blobs, http, HostSecrets(), self.telemetry, clock)
        self.catalogue = self.index = None
        self.rates, self.ties = {}, []

    async def apply(self, skills=(), *, peers=None, learned=None, **matching):
        config = {"peers": peers or [offering(list(skills))], "learned": learned or {}}
        self.catalogue = Catalogue.model_validate(config | {"matching": matching})
        self.index = await self.matcher.prepare(self.catalogue, self.index)
        return self.index

    def follow(self, other):
        """Take the snapshot that another instance made."""
        self.catalogue, self.index = other.catalogue, other.index
        return self

    async def match(self, text, allowed=None, among=None):
        async def rates(skills):
            self.ties.append(list(skills))
            return self.rates

        return await self.matcher.match(
            self.catalogue, self.index, text, allowed=allowed, success_rates=rates, among=among
        )

    async def search(self, text, allowed=None, limit=5):
        found = await self.matcher.search(
            self.catalogue, self.index, text, allowed=allowed, limit=limit
        )
        return [match.intent for match in found]

    async def intent(self, text, allowed=None):
        return (await self.match(text, allowed)).intent


def noise(text, width=128):
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(width)


def embedding(text):
    """A bag of words that knows a few synonyms."""
    words = re.findall(r"\w+", text.lower()) or [""]
    return sum(noise(_SYNONYMS.get(word, word)) * len(word) ** 2 for word in words)


class Embeddings:
    def __init__(self):
        self.texts, self.vector, self.peer = [], embedding, None

    def settings(self, **more):
        encoder = {"type": "openai", "url": f"{self.peer.url}v1", "model": "small"}
        encoder["timeout_ms"] = 30_000
        return {"semantic": True, "encoder": encoder | more}

    def answer(self, seen):
        texts = seen.json["input"]
        self.texts += texts
        data = [{"index": i, "embedding": self.vector(t).tolist()} for i, t in enumerate(texts)]
        return {"object": "list", "data": data[::-1]}
