"""A stand-in for Lambda's Extensions API, which tells when Lambda would freeze the process."""

import asyncio
import json

from aiohttp import web

from tests.support.peers import ScriptedPeer


class ExtensionsApi(ScriptedPeer):
    def __init__(self):
        super().__init__(self._answer)
        self.frozen = asyncio.Event()  # the extension waits for its next event
        self._events = asyncio.Queue()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    async def invoke(self, request_id):
        """Start an invocation, which Lambda does only once the last one has ended."""
        await asyncio.wait_for(self.frozen.wait(), 30)
        self.frozen.clear()
        self._events.put_nowait({"eventType": "INVOKE", "requestId": request_id})

    async def _answer(self, seen):
        if seen.path == "/2020-01-01/extension/register":
            assert seen.headers["Lambda-Extension-Name"] and seen.json == {"events": ["INVOKE"]}
            return web.json_response({}, headers={"Lambda-Extension-Identifier": "the-id"})
        assert seen.path == "/2020-01-01/extension/event/next"
        assert seen.headers["Lambda-Extension-Identifier"] == "the-id"
        self.frozen.set()
        return web.Response(text=json.dumps(await self._events.get()))
