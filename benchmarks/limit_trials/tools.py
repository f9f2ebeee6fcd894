"""MCP servers: their lists of tools, their schemas, their sessions and their processes."""

import asyncio
import secrets
from pathlib import Path

import psutil

from benchmarks.limit_trials.rig import OK, Limit, Trial
from intentmesh.protocols.mcp.servers import MAX_PROCESSES, MAX_SESSIONS
from intentmesh.protocols.mcp.session import MAX_PAGES
from intentmesh.protocols.mcp.stdio_link import LINE_BYTES, STRAY_LINES
from intentmesh_core.catalogue.cards import OWN_SKILLS
from intentmesh_core.model import limits


def references(levels):
    """Each level names the next twice, so a check walks 2**levels paths."""
    steps = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/0", "$defs": steps | {str(levels): {"type": "object"}}}


def _wide(number):
    return {"properties": {f"p{n}": {"type": "string", "pattern": "^a"} for n in range(number)}}


def _deep(levels):
    return {"items": _deep(levels - 1)} if levels else {}


def _pattern(pattern):
    return {"properties": {"a": {"pattern": pattern}}}


def listed(says, tools, pages=1, payload=None):
    """Add a server whose every page has these fields for `tools` new tools, and call the first."""

    async def run(rig):
        id = f"p{secrets.token_hex(4)}"

        def page(number):
            named = [{"name": f"{id}-{number}-{n}"} | tool for n, tool in enumerate(tools())]
            return {"tools": named, "nextCursor": str(number + 1) if number + 1 < pages else None}

        before, rig.list_tools = rig.list_tools, page
        entry = {"url": f"{rig.peer_url}mcp", "protocol": "mcp", "trust": "trusted"}
        answer = await rig.ask(f"/v1/peers/{id}", entry, "PUT")
        if '"error"' not in answer:
            answer = await rig.delegate(f"{id}-0-0", payload=payload or {})
            await rig.ask(f"/v1/peers/{id}", method="DELETE")
        rig.list_tools = before
        return answer

    return Trial(says, run)


def schema(says, make, payload=None):
    return listed(says, lambda: [{"inputSchema": make()}], payload=payload)


def _output_of(size):
    return lambda: [{"outputSchema": {"title": "x" * size}}]


def _users(rig, intent, users, **fields):
    calls = (rig.delegate(intent, auth={"token": f"user-{n}"}, **fields) for n in users)
    return asyncio.gather(*calls)


def _sessions(number):
    async def run(rig):
        return next((one for one in await _users(rig, "mcp", range(number)) if OK not in one), OK)

    return run


def _processes(number):
    """Each call lasts until all have begun, or one has been refused."""

    async def run(rig):
        gate = f"{rig.folder}/{secrets.token_hex(4)}"
        payload = {"gate": gate, "number": MAX_PROCESSES}
        answers = await _users(rig, "command", range(number), payload=payload)
        return next((one for one in answers if OK not in one), OK)

    return run


def command(says, **payload):
    return Trial(says, lambda rig: rig.delegate("command", payload=payload))


def _asks(says, size):
    """It has a user of its own, since the process takes no other call while it waits."""
    fields = {"payload": {"question": size}, "auth": {"token": f"user-{size}"}}
    return Trial(says, lambda rig: rig.delegate("command", **fields))


START_TIME = Limit(
    "A command's start",
    None,
    Trial("within 60 s", lambda rig: rig.delegate("silent", timeout_ms=200_000)),
)


async def _restarts(rig):
    """The command starts a program of its own and exits, until the mesh stops starting it."""
    for _ in range(20):
        answer = await rig.delegate("command", payload={"leave": f"{rig.folder}/left"})
        if '"no_route"' in answer:
            break
    left = [int(pid) for pid in Path(rig.folder, "left").read_text().split()]
    alive = [one for one in psutil.process_iter(["status"]) if one.pid in left]
    alive = [one.pid for one in alive if one.info["status"] != psutil.STATUS_ZOMBIE]
    return f"left running: {alive}" if alive else answer


GROUPS = {
    "Lists of tools": [
        Limit(
            "A server's tools",
            listed(OK, lambda: [{}] * OWN_SKILLS),
            listed("2,000 skills", lambda: [{}] * 1000, pages=10**9),
        ),
        Limit(
            "Their pages",
            listed(OK, lambda: [{}], pages=MAX_PAGES),
            listed("200 pages", lambda: [{}], pages=10**9),
        ),
        Limit(
            "Their size, with output schemas",
            listed(OK, _output_of(5 * limits.MIB - 1000), pages=2),
            listed("10 MiB", _output_of(5 * limits.MIB - 1000), pages=10**9),
        ),
    ],
    "Input schemas": [
        Limit(
            "An input schema's size",
            schema(OK, lambda: _wide(48_000)),
            schema("2 MiB", lambda: _wide(52_000)),
            is_heavy=True,
        ),
        Limit("Its depth", schema(OK, lambda: _deep(94)), schema("100 levels", lambda: _deep(101))),
        Limit(
            "Its references",
            schema(OK, lambda: references(12)),
            schema("limit of 1 s", lambda: references(60)),
        ),
        Limit(
            "Its patterns",
            schema(OK, lambda: _pattern("^(a+)+!$"), {"a": "a" * 10**6 + "!"}),
            schema("`pattern`", lambda: _pattern(r"^(a|aa)+\1$"), {"a": "a" * 100 + "!"}),
        ),
    ],
    "MCP sessions and questions": [
        Limit(
            "Sessions with a server",
            Trial(OK, _sessions(MAX_SESSIONS)),
            Trial(OK, _sessions(2 * MAX_SESSIONS)),
            is_heavy=True,
        ),
        Limit(
            "A server's question",
            _asks("input-required", 250_000),
            _asks("256 KiB", limits.MIB),
        ),
    ],
    "Commands": [
        Limit(
            "Processes of a command",
            Trial(OK, _processes(MAX_PROCESSES)),
            Trial("in use by 16 callers", _processes(MAX_PROCESSES + 1)),
            is_heavy=True,
        ),
        Limit(
            "A command's reply",
            command(OK, reply=limits.REPLY_BYTES - 1000),
            command("limit of 5 MiB", reply=limits.REPLY_BYTES),
        ),
        Limit(
            "Its longest line",
            command(OK, line=LINE_BYTES - 1),
            command("over 64 MiB", line=2 * LINE_BYTES),
        ),
        Limit(
            "Its lines that are not MCP",
            command(OK, lines=STRAY_LINES),
            command("floods stdout", lines=10**8),
            is_heavy=True,
        ),
        Limit(
            "Its stderr: 30 MiB; 100 MiB",
            command(OK, stderr=30),
            command(OK, stderr=100),
            is_heavy=True,
        ),
        Limit(
            "Its restarts, and what it leaves",
            None,
            Trial("exited with code 3", _restarts),
            is_heavy=True,
        ),
    ],
}
