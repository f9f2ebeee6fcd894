"""A delegation's events as MCP's progress and log notifications."""

from intentmesh.api import sse
from intentmesh.api.mcp.client import LOG_LEVEL_KEY
from intentmesh.api.mcp.exchange import McpExchange
from intentmesh_core.delivery.events import Delta, Progress

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
LOG_LEVEL_NOTE = "log level"
_TOTAL = 100
_SMALL_STEP = 1e-6


class Reporter:
    """Reports on one call. MCP wants each `progress` above the last, even if nothing advanced."""

    def __init__(self, exchange: McpExchange) -> None:
        self._exchange = exchange
        token = exchange.meta.get("progressToken") if exchange.can_stream else None
        self._token = token if type(token) in (str, int) else None
        self._progress = -_SMALL_STEP
        self._has_total = False
        self._is_quiet = True
        self._wants_logs: bool | None = None

    @property
    def wants_progress(self) -> bool:
        return self._token is not None

    async def report(self, event: Progress | Delta) -> None:
        if isinstance(event, Delta):
            await self._advance(event.text)
            return
        await self._advance(event.message, event.fraction)
        if event.message and event.fraction is None and await self._logs_wanted():
            await self._exchange.send(
                "notifications/message", {"level": "info", "data": event.message}
            )

    async def keep_alive(self) -> None:
        """Report through each silence, as hosts give up on a call that shows no progress."""
        while True:
            self._is_quiet = True
            await self._exchange.request.mesh.clock.sleep(sse.KEEP_ALIVE_S)
            if self._is_quiet:
                await self._advance(None)

    async def _advance(self, message: str | None, fraction: float | None = None) -> None:
        if self._token is None:
            return
        self._is_quiet = False
        self._has_total |= fraction is not None
        self._progress = round(max(self._progress + _SMALL_STEP, (fraction or 0) * _TOTAL), 6)
        params = {"progressToken": self._token, "progress": self._progress}
        params |= {"total": _TOTAL} if self._has_total else {}
        params |= {"message": message} if message else {}
        await self._exchange.send("notifications/progress", params)

    async def _logs_wanted(self) -> bool:
        if self._wants_logs is None:
            exchange = self._exchange
            level = exchange.meta.get(LOG_LEVEL_KEY)
            if exchange.mailbox:
                level = await exchange.mailbox.read(LOG_LEVEL_NOTE)
            self._wants_logs = exchange.can_stream and level in ("debug", "info")
        return self._wants_logs
