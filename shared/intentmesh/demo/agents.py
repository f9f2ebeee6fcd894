"""The example agents: `envelope` peers, each on a port of its own."""

import asyncio
import json
import socket
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from intentmesh.demo import skills

_WORD_S = 0.4


class ExampleAgent:
    def __init__(self, *, fault: str | None = None, hangs_up: bool = False) -> None:
        self._fault, self._hangs_up = fault, hangs_up
        self.desk = skills.TicketDesk()
        self._port = 0
        self._runner: web.ServerRunner | None = None
        self._skills: Mapping[str, skills.Work] = {
            "convert-units": skills.convert_units,
            "text-statistics": skills.text_statistics,
            "days-between": skills.days_between,
            "weekday": skills.weekday,
            "open-ticket": self.desk.open,
            "delete-ticket": self.desk.delete,
            "archive-ticket": skills.archive,
        }

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._port}/"

    async def start(self) -> None:
        """Listen, on the same port as before if it has been stopped."""
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None))
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        await web.SockSite(self._runner, listener).start()

    async def stop(self) -> None:
        if self._runner:
            await self._runner.cleanup()
            self._runner = None

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        envelope = await request.json() if request.method == "POST" else {}
        if "intent" not in envelope:  # as when the mesh looks for a card
            return web.Response(status=404)
        if self._fault:
            return web.json_response({"status": "error", "error": self._fault})
        if self._hangs_up and request.transport:
            request.transport.close()
            return web.Response()
        if envelope["intent"] == "dictate":
            return await _dictate(request, envelope.get("text") or "")
        if envelope["intent"] == "refund":
            return web.json_response({"status": "ok", "result": {"refunded": envelope["payload"]}})
        try:
            result = self._skills.get(envelope["intent"], skills.unknown)(
                envelope.get("text") or ""
            )
        except ValueError as error:
            return web.json_response({"status": "error", "error": str(error)})
        return web.json_response({"status": "ok", "result": result})


async def _dictate(request: web.BaseRequest, text: str) -> web.StreamResponse:
    """Answer with a stream of the text's words."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    words = [f"{word} " for word in text.rpartition(":")[2].split()]
    events = [("delta", {"text": word}) for word in words]
    with suppress(ConnectionError):  # the call was cancelled
        for name, data in [*events, ("answer", {"status": "ok", "result": "".join(words)})]:
            await response.write(f"event: {name}\ndata: {json.dumps(data)}\n\n".encode())
            await asyncio.sleep(_WORD_S)
    return response
