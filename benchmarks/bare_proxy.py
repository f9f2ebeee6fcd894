"""A minimal Python gateway with a durable claim, on uvicorn and aiohttp's ordinary session.

It flushes one row, forwards the body unread, and stores the reply. It has no authentication,
parsing, routing, health or history. Run it as `python -m benchmarks.bare_proxy PORT PEER FOLDER`.
"""

import os
import sqlite3
import sys
from pathlib import Path

import aiohttp
import uvloop

from intentmesh.hosts.serve.server import bound, listening, until_signalled


async def main(port, peer, folder):
    db = sqlite3.connect(Path(folder, "bare.db"), isolation_level=None)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("CREATE TABLE IF NOT EXISTS calls (key PRIMARY KEY, reply)")
    db.execute("PRAGMA synchronous = NORMAL")
    log = os.open(Path(folder, "bare.db-wal"), os.O_RDWR)

    async def app(scope, receive, send):
        body, key = (await receive())["body"], os.urandom(16)
        db.execute("INSERT INTO calls VALUES (?, NULL)", (key,))
        os.fdatasync(log)
        async with session.post(f"http://127.0.0.1:{peer}/", data=body) as response:
            reply = await response.read()
        db.execute("UPDATE calls SET reply = ? WHERE key = ?", (reply, key))
        headers = [(b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    async with aiohttp.ClientSession() as session, listening(app, bound(port=int(port))):
        await until_signalled()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
