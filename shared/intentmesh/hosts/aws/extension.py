"""An internal Lambda extension, which keeps an instance running after its response has gone.

Lambda passes a response on at once, but freezes the process only when every extension has asked
for its next event. This one asks when the invocation's work has ended. Until then the instance
gets no other event, and the function's timeout applies.
"""

import json
import os
import threading
from http.client import HTTPConnection, HTTPException

from intentmesh.ports.runtime import Telemetry

# An event that has not reached the mesh by then never will, as when the Web Adapter refuses it.
ARRIVAL_S = 5.0


class Extension:
    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        self._address = os.environ.get("AWS_LAMBDA_RUNTIME_API", "")
        self._changed = threading.Condition()
        self._invocation: str | None = None  # the last one that began
        self._is_held = False
        self.can_hold = False  # whether work can go on after a response

    def register(self) -> None:
        """Lambda allows this only at start-up."""
        if not self._address:  # an emulator without Lambda's API, which freezes nothing
            self.can_hold = True
            return
        try:
            name = {"Lambda-Extension-Name": "intentmesh"}
            id, _ = self._ask("POST", "register", name, b'{"events": ["INVOKE"]}')
        except (OSError, HTTPException) as error:
            self._telemetry.log("extension_refused", level="error", cause=str(error))
            return
        self.can_hold = True
        threading.Thread(target=self._take_events, args=(id,), daemon=True).start()

    def hold(self, invocation: str) -> None:
        with self._changed:
            self._invocation, self._is_held = invocation, True

    def release(self) -> None:
        with self._changed:
            self._is_held = False
            self._changed.notify()

    def _take_events(self, id: str) -> None:
        try:
            while True:
                _, event = self._ask("GET", "event/next", {"Lambda-Extension-Identifier": id})
                self._wait_for_release(json.loads(event)["requestId"])
        except Exception as error:  # Lambda starts a new process once this invocation times out
            self.can_hold = False
            self._telemetry.fault(error)

    def _wait_for_release(self, invocation: str) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._invocation == invocation and not self._is_held, ARRIVAL_S
            )
            self._changed.wait_for(lambda: not self._is_held)
            self._invocation = None  # Lambda reuses the id when it retries an asynchronous event

    def _ask(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> tuple[str, bytes]:
        """Return the extension's id and the body. There is no timeout, as Lambda requires."""
        connection = HTTPConnection(self._address)
        try:
            connection.request(method, f"/2020-01-01/extension/{path}", body, headers)
            reply = connection.getresponse()
            content = reply.read()
        finally:
            connection.close()
        if reply.status != 200:
            raise HTTPException(f"Lambda answered {reply.status}: {content[:200]!r}")
        return reply.getheader("Lambda-Extension-Identifier", ""), content
