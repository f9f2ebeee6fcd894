"""semantic-router's side of benchmarks/matching.py. It runs in an environment of its own.

It reads one JSON job a line on stdin, and answers each with one line on stdout.
"""

import asyncio
import json
import sys
import time
from collections import defaultdict
from functools import cache
from importlib.metadata import version

import numpy as np
import onnxruntime
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import DenseEncoder, TfidfEncoder
from semantic_router.schema import SparseEmbedding
from tokenizers import Tokenizer

SETTINGS = [(5, "mean"), (1, "max"), (3, "sum"), (5, "sum"), (10, "sum")]
AGGREGATE = {"mean": np.mean, "max": max, "sum": sum}

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
inputs = {entry.name for entry in session.get_inputs()}
tokenizer = Tokenizer.from_file(sys.argv[2])
tokenizer.no_padding()
tokenizer.enable_truncation(128)


def embed(text):
    ids = np.array([tokenizer.encode(text).ids])
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    vector = session.run(None, {name: feed[name] for name in inputs})[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


remembered = cache(embed)


class SameModel(DenseEncoder):
    """The same file, run the same way. It answers on the loop, which spares it a thread's cost."""

    name: str = "same-model"
    timing: bool = False

    def __call__(self, docs):
        if self.timing:  # the values in its index do not change its speed
            return np.random.default_rng(0).random((len(docs), len(remembered("")))).tolist()
        return [remembered(text).tolist() for text in docs]

    async def acall(self, docs):
        return [embed(text).tolist() for text in docs] if self.timing else self(docs)


def routes(skills):
    texts = {s["id"]: [s["description"] or s["id"], *s["examples"]] for s in skills}
    return [Route(name=name, utterances=list(dict.fromkeys(own))) for name, own in texts.items()]


def pick(scores, names, top_k, aggregation):
    hits = defaultdict(list)
    for at in np.argsort(-scores)[:top_k]:
        hits[str(names[at])].append(float(scores[at]))
    return max(
        ((name, AGGREGATE[aggregation](own)) for name, own in hits.items()), key=lambda p: p[1]
    )


async def answers(skills, texts):
    """For each setting, each text's best route and its score, before any threshold.

    The default is called as a user calls it. The other settings share one search of its index.
    """
    dense = IndexedRouter(SameModel(), routes(skills))
    hybrid = IndexedRouter(SameModel(), routes(skills), sparse_encoder=TfidfEncoder())
    found = defaultdict(list)
    for text in texts:
        choice = await dense.acall(text)
        found["default"].append((choice.name, choice.confidence))
        vector, words = remembered(text).astype(float), hybrid.sparse_encoder([text])[0].to_dict()
        words = SparseEmbedding.from_dict({k: v * (1 - hybrid.alpha) for k, v in words.items()})
        searches = {
            "dense": dense.index.query(vector, top_k=10),
            "hybrid": hybrid.index.query(vector * hybrid.alpha, top_k=10, sparse_vector=words),
        }
        for kind, hits in searches.items():
            for top_k, aggregation in SETTINGS:
                found[f"{kind}, top {top_k}, {aggregation}"].append(pick(*hits, top_k, aggregation))
    return found


async def serve():
    timed = None
    print(json.dumps(version("semantic-router")), flush=True)
    for job in map(json.loads, sys.stdin):
        reply = []
        if job["do"] == "answer":
            reply = await answers(job["skills"], job["texts"])
        elif job["do"] == "build":
            timed = IndexedRouter(SameModel(timing=True), routes(job["skills"]))
        else:
            now = getattr(time, job["clock"])
            for text in job["texts"]:
                began = now()
                await timed.acall(text)
                reply.append((now() - began) * 1000)
        print(json.dumps(reply), flush=True)


asyncio.run(serve())
