"""Refusals and failures in OpenAI's error shape."""

from starlette.responses import Response

from intentmesh.api.endpoint import respond, retry_headers
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.errors import MeshError
from intentmesh_core.text.chat import Json

_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


class BadField(MeshError):
    """A request is refused for one of its fields, which the error's `param` names."""

    def __init__(
        self, param: str, problem: str, code: str = "bad_request", http: int = 400
    ) -> None:
        super().__init__("invalid", code, f"{param}: {problem}", http=http)
        self.param = param


def _http_status(answer: Answer) -> int:
    """The mesh's own status, except where a chat client expects the one that a model gives."""
    if answer.status == "accepted":
        return 504
    if answer.error and answer.error.code == "peer_declined":  # such as a context that is too long
        return 400
    outcomes = {attempt.outcome for attempt in answer.attempts}
    return 429 if answer.status == "no_route" and outcomes == {"busy"} else answer.http


def error_body(answer: Answer, param: str | None = None) -> Json:
    http = _http_status(answer)
    kind = _TYPES.get(http, "invalid_request_error" if http < 500 else "server_error")
    if answer.error:
        code, message = answer.error.code, answer.error.message
    else:
        code = "still_running"
        message = (
            "The work is still running, so do not ask for it again. Its answer will be at "
            f"/v1/delegations/{answer.request_id}."
        )
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def answer_headers(answer: Answer) -> dict[str, str]:
    """Official clients show X-Request-Id as `request_id`."""
    id = answer.request_id
    return {"X-Request-Id": id} if id and id.isascii() else {}


def respond_failure(answer: Answer, *, has_key: bool, param: str | None = None) -> Response:
    http = _http_status(answer)
    headers = retry_headers(answer.retry_after_s) | answer_headers(answer)
    # Tell the official clients not to retry what may have run, unless the retry finds its key.
    may_have_run = answer.status in ("error", "timeout", "accepted", "in_progress")
    if answer.status in ("unknown", "cancelled") or (may_have_run and not has_key):
        headers["X-Should-Retry"] = "false"
    return respond(error_body(answer, param), http, headers)


def respond_refusal(error: MeshError) -> Response:
    param = error.param if isinstance(error, BadField) else None
    return respond_failure(Answer.refusal(error), has_key=False, param=param)
