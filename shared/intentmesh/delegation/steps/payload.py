"""Part of step 2: which peers' input schemas a payload breaks."""

from collections.abc import Sequence
from typing import Any

from intentmesh.mesh import Mesh
from intentmesh.net.client import HttpFailure
from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.model.answer import Exclusion
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.payloads.arguments import unpacked
from intentmesh_core.model.payloads.unparsed import top_level


async def unfit_offers(
    mesh: Mesh, caller_id: str, envelope: Envelope, offers: Sequence[Offer]
) -> list[Exclusion]:
    """The offers whose schema the payload breaks, each with the field at fault."""
    return [
        Exclusion(peer=offer.peer.id, code="payload", reason=reason)
        for offer in offers
        if (reason := await _mismatch(mesh, caller_id, envelope, offer))
    ]


async def _mismatch(mesh: Mesh, caller_id: str, envelope: Envelope, offer: Offer) -> str | None:
    schema, payload = offer.skill.input_schema or {}, envelope.payload_to_write
    if offer.peer.protocol == "mcp":
        from intentmesh.protocols.mcp.tools import arguments_for

        try:
            value = arguments_for(schema, envelope)
        except HttpFailure as error:
            return error.message
    elif payload is None and envelope.text:
        return None  # the peer reads the words, and says itself if they are not enough
    elif schema.get("type") != "object":
        value = payload
    elif offer.peer.skills_from == "registration":
        value = _sdk_arguments(schema, envelope)
    else:
        value = {} if payload is None else payload
    return await mesh.checker.check_payload(schema, value, caller_id)


def _sdk_arguments(schema: dict[str, Any], envelope: Envelope) -> Any:
    """The arguments that an SDK skill makes of a request. Text or a bare value may fill one."""
    required, fields = schema.get("required"), schema.get("properties")
    payload = unpacked(
        top_level(envelope.payload_to_write), fields if isinstance(fields, dict) else ()
    )
    only = str(required[0]) if isinstance(required, list) and len(required) == 1 else None
    if not isinstance(payload, dict | None):
        return {only: payload} if only else payload
    name = "text" if isinstance(fields, dict) and "text" in fields else only
    needs_text = envelope.text and isinstance(required, list) and name in required
    return ({name: envelope.text} if needs_text else {}) | (payload or {})
