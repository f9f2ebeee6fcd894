"""`doctor --probe`: prove that a key replays and that a job runs, without using any real skill.

For the length of the probe, the mesh gets one more peer: its own `/healthz/nonce`.
"""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from intentmesh.cli.client import CliClient
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.findings import Finding, ok, problem

JOB_WAIT_S = 30
CATALOGUE_CACHE_S = 1.1  # after this, every instance has read the new peer


def probe(client: CliClient) -> Iterator[Finding]:
    name = f"doctor-{secrets.token_hex(4)}"
    entry = {
        "protocol": "http",
        "url": f"{client.url}/healthz/nonce",
        "trust": "verified",
        "skills": [{"id": name}],
    }
    try:
        client.call("PUT", f"/v1/peers/{name}", entry)
    except MeshError as error:
        yield problem("probe", f"Its peer could not be added. {error.message}")
        return
    try:
        time.sleep(CATALOGUE_CACHE_S)
        for subject, check in (("replay", _replay), ("job", _job)):
            try:
                yield check(
                    client, {"intent": name, "payload": {}, "request_id": f"{name}-{subject}"}
                )
            except MeshError as error:
                yield problem(subject, error.message)
    finally:
        client.call("DELETE", f"/v1/peers/{name}")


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
