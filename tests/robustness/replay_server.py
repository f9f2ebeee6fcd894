"""An MCP server over stdio. For a call it writes the file `output`, with the call's id in it."""

import json
import sys
from pathlib import Path

for request in map(json.loads, sys.stdin):
    if request.get("method") == "tools/call":
        output = Path("output").read_bytes().replace(b'"<id>"', b"%d" % request["id"])
    elif "method" in request and "id" in request:
        result = {"protocolVersion": "2025-11-25", "tools": []}
        output = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()
    else:
        continue
    sys.stdout.buffer.write(output + b"\n")
    sys.stdout.flush()
