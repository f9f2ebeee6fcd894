"""What one change costs in catalogues of 100, 1,000 and 10,000 skills.

    python -m benchmarks.catalogue_changes [--model] [--skills 100 1000]

Two `serve` processes share a state file, and both match text. One is sent each change, of a peer
with ten skills or of one example. It is then sent a text that only the changed skills fit.
Meanwhile a caller keeps calling it by intent. The other process picks the change up by itself.
With `--model` the default model is used, and encoding 10,000 skills first takes minutes.
"""

import argparse
import asyncio
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from random import Random
from statistics import median

import aiohttp
from pydantic_core import to_json

from benchmarks import harness
from benchmarks.harness import AUTHORIZATION, CALLER, trusted
from benchmarks.interfaces import made_up_skills

PICK_UP_S = 1.6  # an instance looks for a new catalogue once a second


class Server:
    def __init__(self, process, port, http):
        self.process, self._url, self._http = process, f"http://127.0.0.1:{port}", http

    async def send(self, method, path, body=b""):
        async with self._http.request(method, self._url + path, data=body) as reply:
            assert reply.status < 300, (path, await reply.text())
            return await reply.json()

    async def skills_for(self, text):
        routed = await self.send("POST", "/v1/route", to_json({"text": text}))
        return [match["intent"] for match in routed["matches"]]

    async def keep_calling(self, times):
        body = to_json({"intent": "skill-0"})
        while True:
            times += await harness.timed(lambda: self.send("POST", "/v1/delegate", body), 1)
            await asyncio.sleep(0.01)

    def cpu_ms(self):
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


def changes(config, url, spare, number):
    """Each change's request, a text, its skill, and whether the text should then find it."""
    id, path = f"new-{number}", f"/v1/peers/new-{number}"
    first, second, third = ([next(spare) for _ in range(10)] for _ in range(3))

    def finds(skills, should=True):
        return skills[0]["examples"][0], skills[0]["id"], should

    yield "Register a peer", ("PUT", path, trusted(id, url, first)), finds(first)
    yield "Change its skills", ("PUT", path, trusted(id, url, second)), finds(second)
    yield "Remove it", ("DELETE", path, {}), finds(second, False)
    example = {"intent": f"skill-{number}", "text": f"quick fox number {number} jumps"}
    finding = example["text"], example["intent"], True
    yield "Add an example", ("POST", "/v1/corrections/learn", example), finding
    config["peers"][1 + number]["skills"] = third
    yield "Apply a config with one changed peer", ("PUT", "/v1/config", config), finds(third)


async def measure(here, there, request, finding):
    (method, path, body), (text, skill, should_find) = request, finding
    body, calls, cpu_before = to_json(body), [], there.cpu_ms()
    caller, began = asyncio.create_task(here.keep_calling(calls)), time.perf_counter()
    await here.send(method, path, body)
    answered = time.perf_counter()
    assert (skill in await here.skills_for(text)) == should_find
    matched = time.perf_counter()
    await asyncio.sleep(PICK_UP_S)
    caller.cancel()
    with suppress(asyncio.CancelledError):
        await caller
    assert (skill in await there.skills_for(text)) == should_find
    ms = (answered - began) * 1000, (matched - answered) * 1000
    return *ms, max(calls), there.cpu_ms() - cpu_before


async def column(count, url, model, rounds):
    spare = made_up_skills(count + 30 * rounds, Random(count))
    skills = [next(spare) for _ in range(count)]
    peers = [trusted(f"p{n}", url, skills[n : n + 10]) for n in range(0, count, 10)]
    config = {"callers": [CALLER | {"role": "operator"}], "peers": peers}
    config["matching"] = {"semantic": model}
    figures, servers = defaultdict(list), []
    async with AsyncExitStack() as held:
        folder = held.enter_context(tempfile.TemporaryDirectory())
        headers = AUTHORIZATION | {"Content-Type": "application/json"}
        http = await held.enter_async_context(aiohttp.ClientSession(headers=headers))
        for cores, written in ((harness.MEASURED, config), (harness.OTHERS, {})):
            port = harness.free_port()
            command = harness.serve_command(folder, port, **written)
            process = held.enter_context(harness.process(command, cores=cores))
            await harness.until_listening(port, 1200)
            servers.append(Server(process, port, http))
            await servers[-1].skills_for("a first request")
        for number in range(rounds):
            for name, request, finding in changes(config, url, spare, number):
                figures[name].append(await measure(*servers, request, finding))
    return {
        name: " / ".join(f"{median(figure):,.0f}" for figure in zip(*runs, strict=True))
        for name, runs in figures.items()
    }


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--skills", type=int, nargs="+", default=[100, 1_000, 10_000])
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    parser.add_argument("--model", action="store_true")
    given = parser.parse_args()
    with harness.echo_peer() as port:
        await harness.until_listening(port)
        url = f"http://127.0.0.1:{port}/"
        columns = [await column(count, url, given.model, given.rounds) for count in given.skills]
    title = "ms: the answer / the next match / the slowest other call / another instance's CPU"
    rows = [[name, *(one[name] for one in columns)] for name in columns[0]]
    harness.table([title, *(f"{count:,} skills" for count in given.skills)], rows)


if __name__ == "__main__":
    asyncio.run(main())
