"""An MCP server of 2025-06-18 for a ScriptedPeer, with any method replaced."""

import json

from aiohttp import web

from tests.support.peers import status

DONE = {"content": [{"type": "text", "text": "done"}]}


def result(value):
    return lambda seen: {"jsonrpc": "2.0", "id": seen.json["id"], "result": value}


def rpc_error(code, message="no", http=200):
    def answer(seen):
        error = {"code": code, "message": message}
        body = {"jsonrpc": "2.0", "id": seen.json["id"], "error": error}
        return web.json_response(body, status=http)

    return answer


def events(text):
    def answer(seen):
        body = text.replace("ID", json.dumps(seen.json["id"]))
        return web.Response(text=body, content_type="text/event-stream")

    return answer


def hello(seen):
    agreed = result({"protocolVersion": "2025-06-18", "capabilities": {}})(seen)
    return web.json_response(agreed, headers={"Mcp-Session-Id": "s-1"})


def method_of(seen):
    """None for a GET, a DELETE or a response."""
    return seen.json.get("method") if seen.raw else None


def server(methods):
    script = {
        "server/discover": rpc_error(-32601),
        "initialize": hello,
        "notifications/initialized": status(202),
        "tools/list": result({"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}),
        "tools/call": result(DONE),
    } | methods

    def behaviour(seen):
        step = script.get(method_of(seen), status(405))
        return step(seen) if callable(step) else step

    return behaviour


def count(scripted, method):
    return sum(method_of(seen) == method for seen in scripted.calls)
