"""Streams, conversations, confirmation, search and jobs, through each interface that has them."""

import sys
from itertools import cycle
from random import Random

import aiohttp
from pydantic_core import from_json

from benchmarks import harness
from benchmarks.harness import AUTHORIZATION, OTHERS, TOKEN, percentile, trusted
from benchmarks.interfaces import callers, made_up_skills, mesh_on, new_key
from benchmarks.interfaces.callers import RISKY, WEATHER
from benchmarks.interfaces.payloads import array_of
from intentmesh import AsyncClient

SKILLS, TURNS = 1_000, 200
OWN_SKILLS = [
    {"id": "weather", "examples": [WEATHER, "will it rain tomorrow"]},
    {"id": "delete-invoice", "examples": [RISKY, "remove that invoice"], "effect": "destructive"},
]
_ASIDE = " I ask because we are planning a long walk along the coast, and I want to pack well."


async def _cases(ways, skills):
    """Each row's feature, its arguments for one call, and the number of calls to time."""
    said = cycle(WEATHER + _ASIDE * n for n in (1, 2, 3))
    queries = cycle(skill["examples"][0] for skill in skills)
    rows = from_json(array_of("Rows", 400_000))
    for caller in (ways[name] for name in ("Native", "Chat")):
        for _ in range(TURNS):
            await caller.turn("long", next(said))
    for _ in range(TURNS):
        await ways["A2A"].turn("long", next(said))
    return {
        "A stream of 10 tokens": ("stream", lambda: [10], 40),
        "A stream of 10,000 tokens": ("stream", lambda: [10_000], 5),
        "A conversation's first turn": ("turn", lambda: [new_key(), next(said)], 40),
        f"A turn after {TURNS} others": ("turn", lambda: ["long", next(said)], 20),
        "A request, and its confirmation": ("confirm", list, 40),
        f"A search of {SKILLS:,} skills": ("search", lambda: [next(queries)], 40),
        "A job, until its result": ("job", lambda: [{"city": "Oslo"}], 15),
        "A job with 400 KB of rows": ("job", lambda: [rows], 7),
    }


async def _p50(caller, feature, arguments, count):
    if not (do := getattr(caller, feature, None)):
        return ""
    count = 3 if isinstance(caller, callers.CommandLine) else count
    return f"{percentile(await harness.timed(lambda: do(*arguments()), count), 0.5):.1f}"


async def features(folder, _):
    port, skills = harness.free_port(), list(made_up_skills(SKILLS, Random(1)))
    url = f"http://127.0.0.1:{port}/"
    peers = [trusted(f"p{n}", url, skills[n : n + 10]) for n in range(0, SKILLS, 10)]
    peers += [trusted(skill["id"], url, [skill], effect="destructive") for skill in OWN_SKILLS[1:]]
    peers += [trusted("weather", url, OWN_SKILLS[:1])]
    with harness.process([sys.executable, "-m", "benchmarks.interfaces.peer", port], cores=OTHERS):
        await harness.until_listening(port)
        async with mesh_on(folder, peers) as server:
            address = f"http://127.0.0.1:{server.port}"
            session = aiohttp.ClientSession(address, headers=AUTHORIZATION)
            async with session, AsyncClient(address, TOKEN) as sdk:
                ways = {
                    "Native": callers.Native(session),
                    "A2A": callers.A2a(session),
                    "MCP": callers.Mcp(session),
                    "Chat": callers.Chat(session),
                    "SDK": callers.Sdk(sdk),
                    "Command line": callers.CommandLine(address),
                }
                shown = [
                    [name, *[await _p50(caller, *case) for caller in ways.values()]]
                    for name, case in (await _cases(ways, skills)).items()
                ]
    harness.table(["p50, ms", *ways], shown)
