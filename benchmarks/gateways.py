"""A direct call, nginx, the LiteLLM proxy and intentmesh, side by side, against one echo peer.

The peer takes 25 ms, and each gateway has one core to itself. For latency, the gateways take turns
call by call in a shuffled order, so that the machine's noise falls on all alike. Every call to
intentmesh has a new idempotency key, whose claim is flushed to disk before the peer is called.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

import uvloop

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, Connection, percentile, trusted

TEXT = "The quick brown fox jumps over the lazy dog. " * 22  # 1 KB
CALLERS = 128  # at once, for throughput: enough to fill a core while each waits for the peer
NGINX = """daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off; keepalive_requests 10000000; keepalive_timeout 600;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream peer {{ server 127.0.0.1:{peer}; keepalive 256; keepalive_requests 10000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://peer; proxy_http_version 1.1; proxy_set_header Connection ""; }}
  }}
}}
"""


def a2a_call():
    id = uuid.uuid4().hex
    message = {"kind": "message", "messageId": id, "role": "user"}
    message |= {"parts": [{"kind": "text", "text": TEXT}], "metadata": {"intent": "echo"}}
    params = {"message": message, "configuration": {"blocking": True}}
    return {"jsonrpc": "2.0", "id": id, "method": "message/send", "params": params}


def native_call():
    return {"intent": "echo", "payload": TEXT, "idempotency_key": uuid.uuid4().hex}


@dataclass
class Gateway:
    name: str
    port: int
    path: str
    body: object
    command: list | None = None
    env: dict | None = None
    child: object = None
    starts: list = field(default_factory=list)
    times: list = field(default_factory=list)
    rates: list = field(default_factory=list)

    async def call(self, connection):
        status, reply = await connection.send(self.path, self.body())
        assert status == 200 and TEXT.encode() in reply, (self.name, status, reply[:500])

    async def start(self, stack):
        self.child = stack.enter_context(
            harness.process(self.command, cores=MEASURED, env=self.env)
        )
        await harness.until_listening(self.port)
        await self.latencies(1)
        self.starts.append(harness.cpu_s(self.child))

    async def latencies(self, count):
        connection = Connection(self.port)
        times = await harness.timed(lambda: self.call(connection), count + 1)
        connection.close()
        return times[1:]

    async def calls_a_second(self, seconds, callers=CALLERS):
        async def caller():
            connection, count = Connection(self.port), 0
            while time.perf_counter() - began < seconds:
                await self.call(connection)
                count += 1
            connection.close()
            return count

        began = time.perf_counter()
        counts = await asyncio.gather(*(caller() for _ in range(callers)))
        return sum(counts) / (time.perf_counter() - began)


def nginx(folder, peer):
    port, path = harness.free_port(), folder / "nginx.conf"
    path.write_text(NGINX.format(folder=folder, peer=peer, port=port))
    return Gateway(
        "nginx", port, "/", a2a_call, [shutil.which("nginx"), "-e", "stderr", "-c", path]
    )


def bare_proxy(folder, peer):
    port = harness.free_port()
    command = [sys.executable, "-m", "benchmarks.bare_proxy", port, peer, folder]
    return Gateway("A bare Python proxy, with a flush", port, "/", native_call, command)


def litellm(folder, peer, program):
    port, card = harness.free_port(), harness.card(f"http://127.0.0.1:{peer}/")
    agents = [{"agent_name": "echo", "agent_card_params": card}]
    command, env = litellm_command(folder, port, program, agents=agents)
    return Gateway("LiteLLM", port, "/a2a/echo", a2a_call, command, env)


def litellm_command(folder, port, program, **served):
    """Its command and environment, with logging, spend tracking and all downloads off."""
    path = folder / "litellm.yaml"
    config = {
        **served,
        "general_settings": {
            "master_key": harness.TOKEN,
            "disable_spend_logs": True,
            "disable_spend_updates": True,
            "disable_error_logs": True,
        },
        "litellm_settings": {"telemetry": False, "turn_off_message_logging": True, "callbacks": []},
    }
    path.write_text(json.dumps(config))
    env = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_BLOG_POSTS": "True",
        "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
        "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "DISABLE_ADMIN_UI": "True",
        "NO_DOCS": "True",
    }
    return [program, "--config", path, "--host", "127.0.0.1", "--port", port], env


def intentmesh(folder, peer, protocol):
    port, folder = harness.free_port(), folder / protocol
    folder.mkdir()
    peers = [trusted("echo", f"http://127.0.0.1:{peer}/", protocol=protocol)]
    command = harness.serve_command(folder, port, callers=[CALLER], peers=peers)
    command += ["--log-level", "error"]
    if protocol == "a2a":
        return Gateway("intentmesh, A2A in and out", port, "/a2a", a2a_call, command)
    return Gateway("intentmesh, native", port, "/v1/delegate", native_call, command)


async def take_turns(gateways, count):
    """Time `count` calls through each gateway, each on a connection of its own."""
    turns, rng = [(each, Connection(each.port)) for each in gateways], Random(0)
    for round in range(count + 1):
        rng.shuffle(turns)
        for gateway, connection in turns:
            took = await harness.timed(partial(gateway.call, connection), 1)
            gateway.times += took if round else []  # the first call connects
            await asyncio.sleep(0.01)  # lets a gateway finish what it does after answering
    for _, connection in turns:
        connection.close()


async def main(options):
    os.sched_setaffinity(0, OTHERS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = stack.enter_context(harness.echo_peer(options.peer_ms / 1000))
        await harness.until_listening(peer)
        direct, rival = (
            Gateway("direct", peer, "/", a2a_call),
            litellm(folder, peer, options.litellm),
        )
        ours = [intentmesh(folder, peer, protocol) for protocol in ("envelope", "a2a")]
        gateways = [nginx(folder, peer), bare_proxy(folder, peer), rival, *ours]
        for gateway in gateways:
            for _ in range(2):  # so that the median start finds its bytecode cached
                with ExitStack() as trial:
                    await gateway.start(trial)
            await gateway.start(stack)
            await gateway.calls_a_second(1)
        await take_turns([direct, *gateways], options.calls)
        for _ in range(3):
            for gateway in gateways:
                gateway.rates.append(await gateway.calls_a_second(options.seconds))
                await asyncio.sleep(0.5)
        figures = {
            gateway.name: [
                *(percentile(gateway.times, p) - percentile(direct.times, p) for p in (0.5, 0.99)),
                median(gateway.rates),
                median(gateway.starts),
                harness.resident_mb(gateway.child),
            ]
            for gateway in gateways
        }
    print(f"Direct: {percentile(direct.times, 0.5):.2f} ms at p50, {len(direct.times)} calls\n")
    header = ["", "Added p50, ms", "Added p99, ms", "Calls a second", "Start, CPU s", "Resident MB"]
    digits = (2, 2, 0, 2, 0)
    rows = [
        [name, *(f"{v:.{d}f}" for v, d in zip(row, digits, strict=True))]
        for name, row in figures.items()
    ]
    for gateway in ours:
        ratios = [a / b for a, b in zip(figures[rival.name], figures[gateway.name], strict=True)]
        ratios[2] = 1 / ratios[2]
        rows.append([f"{gateway.name}: times better", *(f"{ratio:.1f}" for ratio in ratios)])
    harness.table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", default=".tools/litellm/bin/litellm", help="its program")
    parser.add_argument("--calls", type=int, default=1000, help="through each, for latency")
    parser.add_argument("--seconds", type=float, default=2, help="of each run under load")
    parser.add_argument("--peer-ms", type=float, default=25, help="that the peer takes to answer")
    uvloop.run(main(parser.parse_args()))
