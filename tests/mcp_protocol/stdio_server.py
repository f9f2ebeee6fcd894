"""An MCP server of 2025-11-25 over stdio, in the standard library alone so that it starts quickly.

Its arguments name habits: `noisy` prints to stdout, and `strict` exits on any first message but
`initialize`.
"""

import json
import os
import subprocess
import sys

tools = ["about", "ask", "cancelled", "crash", "grow", "hang", "large", "shout"]
cancelled, calls = [], 0


def send(**message):
    if "noisy" in sys.argv:
        print("Working...\nstill working: ", end="")
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def run(name, arguments):
    match name:
        case "about":
            helper = arguments.get("helper") and subprocess.Popen(["sleep", "600"]).pid
            return {
                "pid": os.getpid(),
                "helper": helper,
                "calls": calls,
                "env": dict(os.environ),
                "cwd": os.getcwd(),  # noqa: PTH109
                "arguments": sys.argv[1:],
            }
        case "ask":
            form = {"type": "object", "properties": {"age": {"type": "integer"}}}
            params = {"message": "How old?", "requestedSchema": form}
            send(id="q", method="elicitation/create", params=params)
            return json.loads(input())["result"]
        case "cancelled":
            return cancelled
        case "crash":
            os._exit(3)
        case "grow":
            tools.append("grown")
            send(method="notifications/tools/list_changed")
        case "large":
            return "x" * 6_000_000
        case "shout":
            sys.stderr.write("x" * 2_000_000)
    return name


for number, line in enumerate(sys.stdin):
    message = json.loads(line)
    method, id, params = message.get("method"), message.get("id"), message.get("params", {})
    if "strict" in sys.argv and number == 0 and method != "initialize":
        sys.exit("expected initialize")
    if method == "initialize":
        send(id=id, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
    elif method == "tools/list":
        listed = [{"name": name, "inputSchema": {"type": "object"}} for name in tools]
        send(id=id, result={"tools": listed})
    elif method == "notifications/cancelled":
        cancelled.append(params["requestId"])
    elif method == "tools/call" and params["name"] == "hang":
        progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 4}
        send(method="notifications/progress", params=progress | {"message": "begun"})
    elif method == "tools/call":
        calls += 1
        value = run(params["name"], params["arguments"])
        text = value if isinstance(value, str) else json.dumps(value)
        send(id=id, result={"content": [{"type": "text", "text": text}]})
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "Method not found"})
