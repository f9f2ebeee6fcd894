"""Valid requests and replies of every protocol, for tests that then spoil them."""

import json

from tests.a2a.scripted import card, task
from tests.hercules import agents as hercules
from tests.support import chat
from tests.support.meshes import peer

PROTOCOLS = ("envelope", "http", "a2a", "mcp", "hercules", "openai")
PARTS = [
    {"text": "do the work"},
    {"data": {"a": 1}, "metadata": {"data_part_compat": False}},
    {"raw": "UE5H", "mediaType": "image/png", "filename": "a.png"},
    {"kind": "file", "file": {"uri": "urn:a", "name": "a"}},
]
TOOL = {
    "name": "work",
    "description": "Does the work",
    "inputSchema": {"properties": {"text": {"type": "string", "x-mcp-header": "Text"}}},
    "outputSchema": {"properties": {"result": {}}},
}
TOOL_CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
_MCP_RESULTS = {
    "server/discover": {"supportedVersions": ["2025-06-18"]},
    "initialize": {"protocolVersion": "2025-06-18", "serverInfo": {"name": "tools"}},
    "tools/list": {"tools": [TOOL], "nextCursor": None},
    "tools/call": {
        "content": [{"type": "text", "text": "1"}, {"type": "image", "data": "UE5H"}],
        "structuredContent": {"result": 1},
        "isError": False,
    },
}


def entries(url, **fields):
    """A peer of each protocol, named after it, at its own path under `url`."""
    prices = {"input_usd_per_million": 1, "output_usd_per_million": 2}
    own = {"openai": {"model": "small", "token_prices": prices}}
    return [
        peer(name, f"{url}{name}", protocol=name, **own.get(name, {}), **fields)
        for name in PROTOCOLS
    ]


def reply_to(url, path, raw):
    """What the peers of `entries(url)` answer when all is well."""
    protocol, body = path.partition("?")[0].split("/")[1], json.loads(raw or "null")
    if protocol == "a2a":
        return task("COMPLETED", *PARTS, says="done") if raw else card(f"{url}a2a")
    if protocol == "hercules":
        return hercules.response(result='{"a": 1}') if raw else hercules.manifest(f"{url}hercules")
    if protocol == "openai":
        return chat.completion("done", tool_calls=[TOOL_CALL])
    if protocol == "mcp":
        return {"jsonrpc": "2.0", "id": body.get("id"), "result": _MCP_RESULTS.get(body["method"])}
    return {"status": "ok", "result": {"a": 1}, "cost_usd": 0.001, "error": None}


def _rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _over_a2a(method, envelope):
    options = {name: value for name, value in envelope.items() if name not in ("text", "payload")}
    parts = [{"text": envelope.get("text", "do the work")}]
    parts += [{"data": envelope["payload"]}] if "payload" in envelope else []
    message = {"messageId": envelope["request_id"], "role": "user", "parts": parts}
    return _rpc(method, {"message": message, "metadata": options})


# Each takes an envelope that has a `request_id`, and gives a path and a body.
DOORS = {
    "native": lambda envelope: ("/v1/delegate", envelope),
    "a2a 1.0": lambda envelope: ("/a2a", _over_a2a("SendMessage", envelope)),
    "a2a 0.3": lambda envelope: ("/a2a", _over_a2a("message/send", envelope)),
    "mcp": lambda envelope: (
        "/mcp",
        _rpc("tools/call", {"name": "delegate", "arguments": envelope}),
    ),
    "hercules": lambda envelope: ("/api/mesh/intent", envelope),
}
