"""Classifies a call to a mesh that did not get the mesh's own answer.

The SDK and the command line use different HTTP libraries, and both decide here what a failure
means. This module imports neither asyncio nor aiohttp, so that commands start quickly.
"""

from typing import Any, NamedTuple

from intentmesh_core.model.errors import HTTP_STATUS, Status


class CallFailure(NamedTuple):
    status: Status
    code: str
    message: str
    is_transient: bool  # the same request may succeed later

    @property
    def may_have_run(self) -> bool:
        return self.status == "unknown"


def unreachable(url: str, cause: object, setting: str) -> CallFailure:
    """No connection was made, so nothing ran. `setting` is where the user gives the address."""
    message = (
        f"Cannot reach the mesh at {url} ({cause}). Start it with `intentmesh serve`, or check "
        f"{setting} and any HTTPS_PROXY."
    )
    return CallFailure("no_route", "mesh_unreachable", message, is_transient=True)


def no_answer(url: str, error: Exception) -> CallFailure:
    """The request was sent, and the connection failed before a whole response came."""
    message = f"The mesh at {url} gave no answer ({type(error).__name__})."
    return CallFailure("unknown", "no_answer", message, is_transient=True)


def not_a_mesh(url: str, http: int) -> CallFailure:
    """Something else answered, such as a gateway in front of the mesh.

    After a 2xx or a 5xx the work may have run, since a gateway can send either once it has
    forwarded the request.
    """
    status: Status = "invalid"
    if http < 300 or http >= 500:
        status = "unknown"
    elif http in (401, 403, 429):
        status = "rejected"
    message = (
        f"{url} answered HTTP {http}, but not as a mesh does. Check the url, with its stage, and "
        "any gateway in front of it."
    )
    if http == 500:
        message += " API Gateway answers 500 when Lambda is throttled: check its concurrency quota."
    elif http == 403:
        message += " A stack under IAM needs signing: set INTENTMESH_SIGV4=1, or `sigv4=True`."
    return CallFailure(status, "not_a_mesh", message, http >= 500 or http in (408, 429))


def is_mesh_error(body: Any) -> bool:
    """Whether a response's JSON has the form of the mesh's own errors."""
    match body:
        case {"status": str(status), "error": {"code": str(), "message": str()}}:
            return status in HTTP_STATUS and status != "ok"
    return False
