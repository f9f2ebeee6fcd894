"""One instance of a built function: a Python 3.13 process that sees only it and its layers."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from tests.aws.emulator import BUILD, TOOLS
from tests.aws.functions import environment_of
from tests.support.aws import ROOT, template

SEMANTIC = ROOT / "layers/semantic/.aws-sam/build/SemanticLayer"
PAYLOAD_BYTES = 6 * 1024 * 1024  # Lambda's limit, for an event and for a reply
MEMORY_MB = template()["Parameters"]["MemoryMb"]["Default"]

# Stands in for Lambda's runtime, which also decodes the event and encodes the reply.
RUNTIME = """
import json, sys, time, types
sys.path[:0] = sys.argv[1:]
reports, sys.stdout = sys.stdout, sys.stderr
import app
from intentmesh.aws import clients

def count(parsed, **_):
    batch = sum(map(len, parsed.get("Responses", {}).values()))
    reads.append(parsed.get("ScannedCount", batch + ("Item" in parsed)))

for service in ("dynamodb", "s3"):
    clients.client(service).meta.events.register("after-call", count)
clients.session().events.register("after-call", count)  # for the clients still to be made
context = types.SimpleNamespace(aws_request_id="1", get_remaining_time_in_millis=lambda: 29000)
app.host.mesh.clock.now = lambda: time.time() + ahead_s
cpu_before = ahead_s = 0
for line in sys.stdin.buffer:
    reads = []
    event, later_s = json.loads(line)
    ahead_s += later_s
    reply = json.dumps(app.handler(event, context) or {})
    cpu_ms = (time.process_time() - cpu_before) * 1000
    peak_kb = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    print([cpu_ms, peak_kb / 1024, len(reads), sum(reads)], reply, sep="\\n", file=reports)
    reports.flush()
    del line, event, reply
    cpu_before = time.process_time()
"""


class Invocation(NamedTuple):
    cpu_ms: float  # for an instance's first, from the start of its process
    peak_mb: float  # of the instance so far, in Lambda's megabytes of 1024 KiB
    aws_calls: int
    items_read: int  # as DynamoDB bills them, those that a filter drops included


class Instance:
    def __init__(self, function, settings, log):
        self._paths = BUILD / f"{function.title()}Function", BUILD / "MeshLayer/python"
        if not self._paths[1].is_dir():
            sys.exit("Run `make emulated-build` first.")
        self._paths += (SEMANTIC / "python",)
        self._environment = os.environ | environment_of(settings)
        self._log = log

    async def __aenter__(self):
        self._process = await asyncio.create_subprocess_exec(
            *(TOOLS / "python/bin/python", "-I", "-B", "-c", RUNTIME, *self._paths),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=self._log,
            env=self._environment,
            limit=PAYLOAD_BYTES,
        )
        return self

    async def __aexit__(self, *_):
        self._process.stdin.close()
        await self._process.wait()

    async def invoke(self, event, *, later_s=0):
        """Exits unless it succeeds within Lambda's sizes. `later_s` first moves its clock on."""
        line, logged = json.dumps([event, later_s]).encode(), self._logged()
        assert len(line) < PAYLOAD_BYTES
        self._process.stdin.write(line + b"\n")
        figures, raw = [await self._process.stdout.readline() for _ in range(2)]
        reply, log = json.loads(raw or "null"), self._logged()[len(logged) :]
        if (
            reply is None
            or reply.get("statusCode", 200) >= 300
            or reply.get("batchItemFailures")
            or '"level":"ERROR"' in log
            or "matching_degraded" in log
        ):
            sys.exit(f"The function failed: {raw[:1000]}\n{log[-3000:]}")
        invocation = Invocation(*json.loads(figures))
        assert invocation.peak_mb < MEMORY_MB, invocation
        return invocation

    def _logged(self):
        return Path(self._log.name).read_text()
