"""`doctor --probe`: prove that a key replays and that a job runs, without using any real skill.

For the length of the probe, the mesh gets one more peer: its own `/healthz/nonce`.
"""

import secrets
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from intentmesh.cli.client import CliClient
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.findings import Finding, ok, problem, warning

JOB_WAIT_S = 30
CATALOGUE_CACHE_S = 1.1  # after this, every instance has read the new peer


def probe(client: CliClient) -> list[Finding]:
    name = f"doctor-{secrets.token_hex(4)}"
    entry = {
        "protocol": "http",
        "url": f"{client.url}/healthz/nonce",
        "trust": "verified",
        "skills": [{"id": name}],
    }
    findings: list[Finding] = []
    with _exiting_on_sigterm():
        try:
            client.call("PUT", f"/v1/peers/{name}", entry)
            time.sleep(CATALOGUE_CACHE_S)
            findings += _checks(client, name)
        except MeshError as error:
            findings.append(problem("probe", f"Its peer could not be added. {error.message}"))
        finally:
            findings += _remove(client, name)
    return findings


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Let `finally` run when a CI job's time limit stops the command, as it does after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _remove(client: CliClient, name: str) -> Iterator[Finding]:
    try:
        client.call("DELETE", f"/v1/peers/{name}")
    except MeshError as error:
        if error.http != 404:
            advice = f"Run `intentmesh peers remove {name}`."
            yield warning("probe", f"Its peer may be left. {error.message} {advice}")


def _checks(client: CliClient, name: str) -> Iterator[Finding]:
    for subject, check in (("replay", _replay), ("job", _job)):
        try:
            yield check(client, {"intent": name, "payload": {}, "request_id": f"{name}-{subject}"})
        except MeshError as error:
            if error.code == "intent_not_allowed":
                advice = "Use the token of an operator who has no `allow` list."
                yield problem("probe", f"This caller may not use its skill. {advice}")
                return
            message = error.message
            if error.code == "no_peer_available":
                message += f" The probe needs the mesh to reach itself at {client.url}."
            yield problem(subject, message)


def _replay(client: CliClient, request: dict[str, Any]) -> Finding:
    first, second = (client.call("POST", "/v1/delegate", request) for _ in range(2))
    if second["replayed"] and second["result"] == first["result"]:
        return ok("replay", "A request that was sent twice under one key ran once.")
    return problem("replay", "One key ran twice. Check that all instances share one store.")


def _job(client: CliClient, request: dict[str, Any]) -> Finding:
    began = time.monotonic()
    job = request | {"respond_async": True, "timeout_ms": 60_000}
    answer = client.call("POST", "/v1/delegate", job)
    while answer["status"] == "accepted" and time.monotonic() - began < JOB_WAIT_S:
        time.sleep(0.2)
        answer = client.call("GET", f"/v1/delegations/{request['request_id']}")
    if answer["status"] == "ok":
        return ok("job", f"A worker ran a queued job in {time.monotonic() - began:.1f} s.")
    if answer["error"]:
        return problem("job", answer["error"]["message"])
    return problem("job", f"A job did not run within {JOB_WAIT_S} s. Check the worker's log.")
