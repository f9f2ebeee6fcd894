"""Reads an answer in the envelope format, whether by HTTP, from Lambda or posted later."""

from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from intentmesh.ports.transport import Reply
from intentmesh.protocols.peer_response import error_text, scrub
from intentmesh_core.model.values import Usd

_USD: TypeAdapter[Decimal] = TypeAdapter(Usd)


def read_envelope_reply(data: Any, credentials: tuple[str, ...]) -> Reply:
    """Read an envelope peer's answer. `credentials` are redacted from the message."""
    status = data.get("status") if isinstance(data, dict) else None
    if status == "ok":
        return Reply("ok", data.get("result"), cost_usd=read_cost(data.get("cost_usd")))
    if status == "accepted":
        return Reply("accepted")
    if status in ("error", "rejected"):
        error = data.get("error") or error_text(data)
        cause = error_text(error) or (to_json(error).decode() if error else "It gave no reason.")
        return Reply(
            status, message=scrub(cause, credentials), cost_usd=read_cost(data.get("cost_usd"))
        )
    return Reply(
        "malformed",
        message="The reply must be an object whose `status` is ok, accepted, error or rejected. "
        "For a peer that answers with a bare result, set `protocol: http`.",
    )


def read_cost(reported: Any) -> Decimal | None:
    """Read a reported cost. An invalid one gives None, so the skill's declared price applies."""
    if reported is None:
        return None
    try:
        return _USD.validate_python(reported)
    except ValidationError:
        return None
