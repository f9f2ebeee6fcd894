"""The example agents: `envelope` peers, each on a port of its own."""

import socket
from collections.abc import Mapping

from aiohttp import web

from intentmesh.demo import skills


class ExampleAgent:
    def __init__(self, *, fault: str | None = None) -> None:
        self._fault = fault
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

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        envelope = await request.json()
        if self._fault:
            return web.json_response({"status": "error", "error": self._fault})
        try:
            result = self._skills[envelope["intent"]](envelope.get("text") or "")
        except ValueError as error:
            return web.json_response({"status": "error", "error": str(error)})
        return web.json_response({"status": "ok", "result": result})
