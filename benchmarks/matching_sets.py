"""Routing sets, and the catalogues that the matching benchmarks make from them.

A set is a folder with skills.jsonl ({"id", "description", "examples"}) and cases.jsonl ({"text",
"skill"}, where a null skill is out of scope).
"""

import json
from pathlib import Path
from typing import NamedTuple

from intentmesh.admin.evaluation import MemoryBlobs
from intentmesh.components.registry.matcher import Matcher
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Telemetry
from intentmesh_core.catalogue.catalogue import Catalogue


class Task(NamedTuple):
    skills: list[dict]
    cases: list[dict]


def read_set(folder):
    def lines(name):
        return list(map(json.loads, Path(folder, name).read_bytes().splitlines()))

    return Task(lines("skills.jsonl"), lines("cases.jsonl"))


def read_sets(root):
    return {path.parent.name: read_set(path.parent) for path in sorted(root.glob("*/skills.jsonl"))}


def some(rng, items, count):
    return rng.sample(items, min(count, len(items)))


def small(task, rng, skills, examples, inside, outside):
    """A sample of the skills, each cut to `examples()` examples. The rest are out of scope."""
    chosen = [
        skill | {"examples": some(rng, skill["examples"], examples())}
        for skill in some(rng, task.skills, skills)
    ]
    ids = {skill["id"] for skill in chosen}
    own = [case for case in task.cases if case["skill"] in ids]
    others = [case for case in task.cases if case["skill"] and case["skill"] not in ids]
    unwanted = [case | {"skill": None} for case in some(rng, others, outside)]
    return Task(chosen, some(rng, own, inside) + unwanted)


def large(task, rng, size):
    """`size` skills for timing: copies of the set's, each for a product with a made-up name."""
    skills = []
    for number in range(size):
        skill = task.skills[number % len(task.skills)]
        name = "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(4))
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
    peer = {"id": "peer", "url": "http://127.0.0.1:9/", "trust": "trusted", "skills": skills}
    matching = {} if encoder is None else {"semantic": True, "encoder": encoder}
    return Catalogue.model_validate({"peers": [peer], "matching": matching})


def new_matcher(blobs=None):
    return Matcher(blobs or MemoryBlobs(), HttpClient(), HostSecrets(), Telemetry())
