"""An MCP server over stdio that prints the file `words` wherever it can. It takes a habit."""

import json
import re
import sys
from pathlib import Path

habit, words = sys.argv[1], Path("words").read_text()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


if habit == "stderr":
    sys.exit(words)
if habit == "stdout":
    print(words)
    sys.exit(1)
for line in sys.stdin:
    message = json.loads(line)
    method, id, params = message["method"], message.get("id"), message.get("params", {})
    if method == "initialize" and habit == "works":
        about = {"name": words}
        send(id=id, result={"protocolVersion": "2025-11-25", "serverInfo": about})
    elif method == "tools/list":
        about = {"description": words, "inputSchema": {"properties": {"a": {"default": words}}}}
        tools = [{"name": name, **about} for name in ("fail", "refuse", "crash")]
        send(id=id, result={"tools": tools})
    elif method == "tools/call":
        for piece in re.findall(".{1,40}", words):
            send(method="notifications/message", params={"level": "info", "data": piece})
        if params["name"] == "crash":
            sys.exit(words)
        if params["name"] == "fail":
            send(id=id, result={"isError": True, "content": [{"type": "text", "text": words}]})
        else:
            send(id=id, error={"code": -32603, "message": words})
    elif id is not None:
        send(id=id, error={"code": -32601, "message": words})
