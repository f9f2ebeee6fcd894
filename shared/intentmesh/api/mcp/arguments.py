"""Arguments as models and hosts really send them: objects as JSON text, and unused ones blank."""

from typing import Any

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.envelope import Envelope, decode_embedded
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.payloads.unparsed import top_level

_STRUCTURED = ("payload", "candidates", "response_schema", "auth")
_MEANT_AS_PAYLOAD = ("arguments", "args", "input", "params", "parameters")


def as_meant(arguments: dict[str, Any]) -> dict[str, Any]:
    """An envelope's fields, with JSON text decoded and a blank `payload` left out."""
    fields = dict(arguments)
    for name in _STRUCTURED:
        if isinstance(text := fields.get(name), str):
            fields[name] = (
                None
                if text.strip() in ("", "null")
                else decode_embedded(text, may_be_raw=name == "payload")
            )
            if isinstance(fields[name], str) and text.lstrip().startswith("{"):
                message = (
                    f"{name}: it starts like an object, but is not JSON. Send it as an object."
                )
                raise invalid("bad_envelope", message)
    if fields.get("text") and fields.get("payload") == {}:
        del fields["payload"]
    return fields


def refuse_misplaced(arguments: dict[str, Any], intent: str | None, catalogue: Catalogue) -> None:
    """Refuse a skill's input that is outside `payload`, since the skill would run without it.

    Other unknown arguments are ignored, because some hosts add their own to every call.
    """
    unknown = arguments.keys() - Envelope.model_fields.keys()
    offers = catalogue.offers.get(intent or "", []) if unknown else []
    declared = [(skill.input_schema or {}).get("properties") for _, skill in offers]
    names = {name for fields in declared if isinstance(fields, dict) for name in fields}
    payload = as_meant(arguments).get("payload")
    if not payload:
        names.update(_MEANT_AS_PAYLOAD)
    elif names and isinstance(payload := top_level(payload), dict):
        names -= payload.keys()
    if misplaced := sorted(name for name in unknown & names if arguments[name] not in (None, {})):
        raise invalid("bad_envelope", f"{misplaced[0]}: a skill's input goes in `payload`.")
