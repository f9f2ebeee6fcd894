"""How busy a backlog keeps a peer that has a `max_concurrency`.

    python -m benchmarks.backlog            # on `serve`
    python -m benchmarks.backlog --stack    # on the emulated stack, after `make test-stack`

The jobs are queued while the peer is drained, and it is then resumed. Busy is the time that the
peer spent on jobs, over its slots times the time from its first job's start to its last one's end.
"""

import argparse
import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import harness
from benchmarks.harness import CALLER, TOKEN, free_port, process, serve_command, table, trusted

SENDERS = 8


class TimedPeer:
    def __init__(self, job_s):
        self.job_s, self.spans, self.ids = job_s, [], set()
        self.running = self.most_running = 0

    async def __call__(self, request):
        began, self.running = time.perf_counter(), self.running + 1
        self.most_running = max(self.most_running, self.running)
        self.ids.add((await request.json())["request_id"])
        await asyncio.sleep(self.job_s)
        self.running -= 1
        self.spans.append((began, time.perf_counter()))
        return web.json_response({"status": "ok"})


@asynccontextmanager
async def on_serve(folder, config):
    port = free_port()
    with process(serve_command(folder, port, **config)):
        await harness.until_listening(port)
        yield f"http://127.0.0.1:{port}"


@asynccontextmanager
async def on_stack(folder, config):
    from tests.aws.emulator import Stack, ministack

    with ministack(Path(folder)) as url:
        stack = Stack(url)
        stack.apply(config, Path(folder))
        yield stack.url


async def run_backlog(url, peer, jobs):
    """Queue the jobs, let them run, and return how many ended `ok`."""
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with aiohttp.ClientSession(f"{url}/", headers=headers, raise_for_status=True) as session:

        async def call(method, path, body=None):
            async with session.request(method, path, json=body) as reply:
                return await reply.json()

        async def for_each_job(action):
            numbers, results = iter(range(jobs)), []

            async def send():
                results.extend([await action(f"job-{number}") for number in numbers])

            await asyncio.gather(*(send() for _ in range(SENDERS)))
            return results

        async def waiting():
            return sum(row["depth"] for row in (await call("GET", "v1/backlogs"))["backlogs"])

        job = {"intent": "echo", "respond_async": True}
        await for_each_job(lambda id: call("POST", "v1/delegate", job | {"request_id": id}))
        while await waiting() < jobs:
            await asyncio.sleep(1)
        await call("PATCH", "v1/peers/capped", {"drained": False})
        done = -1
        while done < (done := len(peer.spans)) < jobs:  # until all have run, or none does
            for _ in range(30):
                await asyncio.sleep(len(peer.spans) < jobs)
        await asyncio.sleep(2)
        answers = await for_each_job(lambda id: call("GET", f"v1/delegations/{id}"))
        return sum(answer["status"] == "ok" for answer in answers)


async def main(options):
    peer, port = TimedPeer(options.job_ms / 1000), free_port()
    runner = await harness.listen(peer, port)
    url = f"http://127.0.0.1:{port}/"
    config = {
        "peers": [trusted("capped", url, max_concurrency=options.slots, drained=True)],
        "callers": [CALLER | {"role": "operator"}],
    }
    with TemporaryDirectory() as folder:
        async with (on_stack if options.stack else on_serve)(folder, config) as mesh_url:
            succeeded = await run_backlog(mesh_url, peer, options.jobs)
    await runner.cleanup()
    seconds = max(end for _, end in peer.spans) - min(start for start, _ in peer.spans)
    worked_s = sum(end - start for start, end in peer.spans)
    row = {
        "Jobs": options.jobs,
        "Ended ok": succeeded,
        "Ran twice": len(peer.spans) - len(peer.ids),
        "Most at once": peer.most_running,
        "Seconds": f"{seconds:.0f}",
        "Busy": f"{worked_s / options.slots / seconds:.1%}",
        "Idle ms per job": f"{(options.slots * seconds - worked_s) / len(peer.spans) * 1000:.1f}",
    }
    table(list(row), [list(row.values())])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--job-ms", type=int, default=100)
    parser.add_argument("--stack", action="store_true")
    uvloop.run(main(parser.parse_args()))
