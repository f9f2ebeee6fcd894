"""A peer that streams `count` words at once, and a model that answers in one.

Run it as `python -m benchmarks.interfaces.peer PORT`.
"""

import asyncio
import re
import sys

import uvloop
from aiohttp import web

from benchmarks import harness

REPLY = "It is sunny there."
_COUNT = re.compile(rb"count=(\d+)")
_COMPLETION = {"choices": [{"index": 0, "message": {"role": "assistant", "content": REPLY}}]}
_COMPLETION["choices"][0]["finish_reason"] = "stop"


async def answer(request):
    body = await request.content.read()
    if request.path.endswith("/chat/completions"):
        return web.json_response(_COMPLETION)
    if not (asked := _COUNT.search(body)):
        return web.json_response({"status": "ok", "result": REPLY})
    words = [b"word%d " % number for number in range(int(asked[1]))]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for word in words:
        await response.write(b'event: delta\ndata: {"text":"%b"}\n\n' % word)
    await response.write(
        b'event: answer\ndata: {"status":"ok","result":"%b"}\n\n' % b"".join(words)
    )
    return response


async def _serve(port):
    await harness.listen(answer, port)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
