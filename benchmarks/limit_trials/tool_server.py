"""An MCP server over stdio, whose one tool does as much of each thing as its arguments say."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def run(reply=0, line=0, lines=0, stderr=0, question=0, gate=None, number=0, leave=None):
    if line:
        print("x" * line)
    for _ in range(lines):
        print("x")
    for _ in range(stderr):
        sys.stderr.write("x" * 2**20)
    if question:
        send(id="q", method="elicitation/create", params={"message": "x" * question})
        return json.dumps(json.loads(input()))
    if gate:
        with Path(gate).open("a") as file:
            file.write("x")
        while Path(gate).stat().st_size < number:
            time.sleep(0.05)
    if leave:
        with Path(leave).open("a") as file:
            print(subprocess.Popen(["sleep", "60"]).pid, file=file)
        os._exit(3)
    return "x" * reply


for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2025-11-25", "tools": [{"name": "command"}]}
    if request.get("method") == "tools/call":
        result = {"content": [{"type": "text", "text": run(**request["params"]["arguments"])}]}
    if "id" in request:
        send(id=request["id"], result=result)
