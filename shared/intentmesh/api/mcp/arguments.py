"""Arguments as models and hosts really send them: objects as JSON text, and unused ones blank."""

from typing import Any

from intentmesh_core.model.envelope import decode_embedded
from intentmesh_core.model.errors import invalid

_STRUCTURED = ("payload", "candidates", "response_schema", "auth")


def as_meant(arguments: dict[str, Any]) -> dict[str, Any]:
    """An envelope's fields, with JSON text decoded and a blank `payload` left out."""
    fields = dict(arguments)
    for name in _STRUCTURED:
        if isinstance(text := fields.get(name), str):
            fields[name] = None if text.strip() in ("", "null") else decode_embedded(text)
            if isinstance(fields[name], str) and text.lstrip().startswith("{"):
                message = (
                    f"{name}: it starts like an object, but is not JSON. Send it as an object."
                )
                raise invalid("bad_envelope", message)
    if fields.get("text") and fields.get("payload") == {}:
        del fields["payload"]
    return fields
