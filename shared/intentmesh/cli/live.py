"""Shows a delegation as it runs: its output on stdout, and its progress on stderr."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import typer

from intentmesh.cli.client import CliClient, segment
from intentmesh.cli.exits import FAILED
from intentmesh.cli.output import echo_stderr, show_value, spinner
from intentmesh.cli.text import clean_lines
from intentmesh.net.sse import ServerEvent
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.errors import MeshError

RECONNECT_S = 30.0  # how long the mesh may be out of reach before the command gives up
PAUSE_S = 0.5
HELD_MS = 30_000  # how long the mesh is asked to hold each poll, if the work has not ended


class LiveView:
    """With `quiet` it shows nothing and asks for no events, so it only waits."""

    def __init__(self, client: CliClient, *, quiet: bool) -> None:
        self._client = client
        self._on_event = None if quiet else self._show
        self._request_id: str | None = None
        self._last_id: str | None = None
        self._pieces: list[str] = []
        self._held_back = ""  # a carriage return, until it is known whether a line feed follows
        self._spinning = ExitStack()
        self._relabel: Callable[[str], None] | None = None

    def delegate(self, envelope: dict[str, Any]) -> Any:
        """Send a request and return its answer, however many connections that takes."""
        with self._spinning:
            self._relabel = self._spinning.enter_context(spinner("Waiting for the answer"))
            try:
                _, answer = self._send("POST", "/v1/delegate", envelope)
            except MeshError:
                if self._request_id is None:
                    raise
                return self._until_ended(self._request_id)[1]
            is_for_later = envelope.get("respond_async") or answer.get("awaits_approval")
            if answer["status"] != "accepted" or is_for_later:
                return answer
            return self._until_ended(answer["request_id"])[1]

    def follow(self, request_id: str) -> tuple[int, Any]:
        """Wait for an earlier request. Returns the last HTTP status, and the answer."""
        with self._spinning:
            self._relabel = self._spinning.enter_context(spinner("Waiting for the outcome"))
            http, answer = self._ask(request_id)
            return self._until_ended(request_id) if _is_running(answer) else (http, answer)

    def show_result(self, result: Any) -> None:
        """Print the rest of the result, or all of it if it differs from what was printed."""
        shown = "".join(self._pieces)
        if isinstance(result, str) and result.startswith(shown):
            self._pieces = []
            show_value(self._held_back + result[len(shown) :])
        else:
            self.end_line()
            show_value(result)

    def end_line(self) -> bool:
        """End output that was broken off. Returns whether there was any."""
        if had_output := bool(self._pieces):
            print(flush=True)
        self._pieces, self._held_back = [], ""
        return had_output

    def _until_ended(self, request_id: str) -> tuple[int, Any]:
        failing_since = None
        while True:
            last_id = self._last_id
            try:
                http, answer = self._ask(request_id)
                if http >= 400:
                    raise MeshError("unknown", answer["error"]["code"], answer["error"]["message"])
                if not _is_running(answer):
                    return http, answer
                failing_since = None
            except MeshError as error:
                if failing_since is None or self._last_id != last_id:
                    failing_since = time.monotonic()
                if time.monotonic() - failing_since >= RECONNECT_S:
                    raise MeshError("unknown", error.code, error.message) from None
            time.sleep(PAUSE_S)

    def _ask(self, request_id: str) -> tuple[int, Any]:
        path = f"/v1/delegations/{segment(request_id)}"
        if self._on_event:
            return self._send("GET", f"{path}/events")
        return self._send("GET", path, wait_ms=HELD_MS)

    def _send(self, method: str, path: str, body: Any = None, **query: Any) -> tuple[int, Any]:
        return self._client.send(
            method,
            path,
            body,
            timeout_s=limits.TIMEOUT_S,  # the mesh itself keeps the deadline
            on_event=self._on_event,
            last_event_id=self._last_id,
            **query,
        )

    def _show(self, event: ServerEvent) -> None:
        match event.name, load_json(event.data.encode()):
            case "attempt", {"request_id": str(request_id)}:
                self._request_id = request_id
            case "delta", {"text": str(text)}:
                self._write(text)
            case "progress", dict(report):
                self._show_progress(report.get("message"), report.get("fraction"))
        self._last_id = event.id

    def _write(self, text: str) -> None:
        self._spinning.close()
        self._pieces.append(text)
        text = self._held_back + text
        self._held_back = "\r" if text.endswith("\r") else ""
        try:
            print(clean_lines(text.removesuffix("\r")), end="", flush=True)
        except BrokenPipeError:  # as under `head`; the client must not take it for its own failure
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(FAILED) from None

    def _show_progress(self, message: object, fraction: object) -> None:
        percent = f"{fraction:.0%}" if isinstance(fraction, int | float) else ""
        line = f"{percent} {message or ''}".strip()
        if not sys.stderr.isatty():
            echo_stderr(f"progress: {line}")
        elif self._relabel and not self._pieces:  # it would break up the output on a terminal
            self._relabel(line)


def _is_running(answer: Any) -> bool:
    return answer["status"] in ("accepted", "in_progress")
