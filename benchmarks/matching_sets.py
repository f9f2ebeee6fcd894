"""Routing sets, and the catalogues that the matching benchmarks make from them.

A set is a folder with skills.jsonl and cases.jsonl. A skill has "id" and "description", and may
have "examples", "input_schema" and "server". A case has "text" and "skill", which is null if it is
out of scope. It may list several right skills in "accept". Of a conversation, only the first turn
is read here; matching_dialogues.py reads them all.
"""

import json
import re
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import table
from intentmesh.admin.evaluating.evaluation import MemoryBlobs
from intentmesh.components.registry.matcher import Matcher
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Telemetry
from intentmesh_core.catalogue.catalogue import Catalogue

SKILL_KEYS = ("id", "description", "examples", "input_schema")


class Task(NamedTuple):
    skills: list[dict]
    cases: list[dict]


def read_set(folder):
    def lines(name):
        return list(map(json.loads, Path(folder, name).read_bytes().splitlines()))

    skills = [{"examples": []} | skill for skill in lines("skills.jsonl")]
    return Task(skills, [case for case in lines("cases.jsonl") if not case.get("turn")])


def read_sets(root):
    return {path.parent.name: read_set(path.parent) for path in sorted(root.rglob("skills.jsonl"))}


def accepted(case):
    """The skills that are right for a case."""
    return case.get("accept", [case["skill"]]) if case["skill"] else []


def some(rng, items, count):
    return rng.sample(items, min(count, len(items)))


def with_examples(task, choose):
    skills = [skill | {"examples": choose(skill["examples"])} for skill in task.skills]
    return Task(skills, task.cases)


def without_examples(task):
    return with_examples(task, lambda examples: [])


def split(task, skills):
    """The cases that one of `skills` is right for, and as out of scope, those of other skills."""
    ids = {skill["id"] for skill in skills}
    own = [case for case in task.cases if ids.intersection(accepted(case))]
    others = [case for case in task.cases if case["skill"] and ids.isdisjoint(accepted(case))]
    return own, [case | {"skill": None} for case in others]


def with_near_misses(task, rng, inside, outside):
    """Cases with near misses: the set's own, or those of a quarter of its skills, left out."""
    nulls = [case for case in task.cases if not case["skill"]]
    if len(nulls) > len(task.cases) / 4:  # a live bot's traffic; fewer nulls are off topic
        own, _ = split(task, task.skills)
        return Task(task.skills, some(rng, own, inside) + some(rng, nulls, outside))
    left_out = some(rng, range(len(task.skills)), len(task.skills) // 4)
    kept = [skill for at, skill in enumerate(task.skills) if at not in left_out]
    own, others = split(task, kept)
    return Task(kept, some(rng, own, inside) + some(rng, others, outside))


def small(task, rng, skills, examples, inside, outside):
    """A sample of the skills, each cut to `examples()` examples. The rest are out of scope."""
    chosen = [
        skill | {"examples": some(rng, skill["examples"], examples())}
        for skill in some(rng, task.skills, skills)
    ]
    own, others = split(task, chosen)
    unwanted = some(rng, others, outside)
    return Task(chosen, some(rng, own, inside) + unwanted)


def made_up_name(rng):
    return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(4))


def large(task, rng, size):
    """`size` skills for timing: copies of the set's, each for a product with a made-up name."""
    skills = []
    for number in range(size):
        skill = task.skills[number % len(task.skills)]
        name = made_up_name(rng)
        examples = [f"{text} on {name}" for text in skill["examples"]]
        skills.append({"id": f"{skill['id']}_{name}", "description": "", "examples": examples})
    cases = []
    for case in some(rng, [case for case in task.cases if case["skill"]], 300):
        own = [skill["id"] for skill in skills if skill["id"][:-9] == case["skill"]]
        name = rng.choice(own)
        cases.append({"text": f"{case['text']} on {name[-8:]}", "skill": name})
    return Task(skills, cases)


def catalogue_of(skills, encoder=None):
    """`encoder` is the `matching.encoder` section, or None for no model."""
    by_server = defaultdict(list)
    for skill in skills:
        own = {key: skill[key] for key in SKILL_KEYS if key in skill}
        server = re.sub(r"[^a-zA-Z0-9]+", "-", skill.get("server", "peer")).strip("-")
        by_server[server].append(own)
    peers = [
        {"id": name, "url": "http://127.0.0.1:9/", "trust": "trusted", "skills": own}
        for name, own in by_server.items()
    ]
    matching = {} if encoder is None else {"semantic": True, "encoder": encoder}
    return Catalogue.model_validate({"peers": peers, "matching": matching})


def new_matcher(blobs=None):
    return Matcher(blobs or MemoryBlobs(), HttpClient(), HostSecrets(), Telemetry())


async def no_rates(skills):
    return {}


async def prepared(matcher, skills, encoder, weights=None):
    """Functions that match a text and search for one. `weights` replace those that are shipped."""
    catalogue = catalogue_of(skills, encoder)
    index = await matcher.prepare(catalogue, None)
    if weights:
        (await matcher.indexes.load(catalogue, index)).learned.weights = weights

    async def match(text):
        matched = await matcher.match(catalogue, index, text, allowed=None, success_rates=no_rates)
        if matched.degraded:
            sys.exit(matched.degraded)
        return matched

    await match("a first request")  # stops the run if the model is missing
    return match, partial(matcher.search, catalogue, index, allowed=None, limit=5)


class Checks:
    """Measured figures beside those that are required."""

    def __init__(self):
        self.rows = []

    def show(self, what, figure):
        self.rows.append([what, f"{figure:.1f}", "", ""])

    def at_least(self, what, figure, limit):
        self.rows.append([what, f"{figure:.1f}", f"{limit} or more", "MISSED" * (figure < limit)])

    def at_most(self, what, figure, limit):
        self.rows.append([what, f"{figure:.1f}", f"{limit} or less", "MISSED" * (figure > limit)])

    def report(self):
        """Print them, and return the exit code."""
        table(["Figure", "Measured", "Required", ""], self.rows)
        return int(any(row[-1] for row in self.rows))
