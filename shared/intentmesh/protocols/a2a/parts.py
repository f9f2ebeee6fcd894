"""Parts, messages and artifacts: read from either version into the shape of 1.0, and written back.

Reading keeps only the fields that A2A defines, so one side's output is valid for the other.
"""

import re
from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_snake

from intentmesh.protocols.a2a.wire import Malformed, Version
from intentmesh_core.model import limits
from intentmesh_core.model.payloads.unparsed import is_object, top_level

Json = dict[str, Any]

BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]*+={0,2}\s*")
# In 0.3, the official SDK wraps data that is not an object, and sets this metadata key.
_WRAPPED = "data_part_compat"
_FILE_FIELDS = {"raw": "bytes", "url": "uri", "filename": "name", "mediaType": "mimeType"}
_KINDS = {str: "a string", dict: "an object", list: "an array", bool: "true or false"}


def check_count(count: int, where: str) -> None:
    if count > limits.A2A_ENTRIES:
        raise Malformed(f"{where}: has more than the limit of {limits.A2A_ENTRIES:,} entries.")


class Fields:
    """Reads and type-checks optional fields, in camelCase or snake_case. Null means absent."""

    def __init__(self, **kinds: type) -> None:
        self._kinds = kinds
        self._names = {spelling: name for name in kinds for spelling in (name, to_snake(name))}

    def read(self, data: Any, where: str) -> Json:
        if not isinstance(data, dict):
            raise Malformed(f"{where}: must be an object.")
        found = {}
        for key, value in data.items():
            if value is not None and (name := self._names.get(key)):
                kind = self._kinds[name]
                if not isinstance(value, kind):
                    raise Malformed(f"{where}.{name}: must be {_KINDS[kind]}.")
                if isinstance(value, list) and kind is list:  # a data part may hold any list
                    check_count(len(value), f"{where}.{name}")
                found[name] = value
        return found


_PART = Fields(text=str, raw=str, url=str, data=object, filename=str, mediaType=str, metadata=dict)
_FILE = Fields(bytes=str, uri=str, name=str, mimeType=str)
_MESSAGE = Fields(messageId=str, parts=list, metadata=dict, extensions=list)
_ARTIFACT = Fields(
    artifactId=str, name=str, description=str, parts=list, metadata=dict, extensions=list
)


def content_key(part: Json) -> str:
    return next(key for key in ("text", "data", "raw", "url") if key in part)


def _read_part(data: Any, where: str) -> Json:
    part = _PART.read(data, where)
    if data.get("file") is not None:
        file = _FILE.read(data["file"], f"{where}.file")
        part |= {name: file[old] for name, old in _FILE_FIELDS.items() if old in file}
    contents = ("text" in part) + ("data" in part) + ("raw" in part) + ("url" in part)
    if not contents and "data" in data:
        part["data"] = None
    elif contents != 1:
        raise Malformed(f"{where}: must hold one of text, data and a file.")
    if "raw" in part and not BASE64.fullmatch(part["raw"]):
        raise Malformed(f"{where}: a file's bytes must be base64.")
    metadata = part.get("metadata", {})
    if metadata.get(_WRAPPED) and isinstance(wrapper := top_level(part.get("data")), dict):
        part["data"] = wrapper.get("value")
        del part["metadata"]
        if rest := {key: value for key, value in metadata.items() if key != _WRAPPED}:
            part["metadata"] = rest
    return part


def _read_with_parts(fields: Fields, data: Any, where: str) -> Json:
    container = fields.read(data, where)
    if not all(isinstance(uri, str) for uri in container.get("extensions", ())):
        raise Malformed(f"{where}.extensions: must hold strings.")
    container["parts"] = [_read_part(part, f"{where}.parts") for part in container.get("parts", ())]
    return container


def read_message(data: Any, where: str) -> Json:
    """Read a message without its role and task ids, which differ on each side of the mesh."""
    return _read_with_parts(_MESSAGE, data, where)


def read_artifact(data: Any, where: str) -> Json:
    return _read_with_parts(_ARTIFACT, data, where)


def _part_0_3(part: Json) -> Json:
    rest = {"metadata": part["metadata"]} if "metadata" in part else {}
    if "text" in part:
        return {"kind": "text", "text": part["text"], **rest}
    if is_object(part.get("data")):
        return {"kind": "data", "data": part["data"], **rest}
    if "data" in part:
        metadata = {**part.get("metadata", {}), _WRAPPED: True}
        return {"kind": "data", "data": {"value": part["data"]}, "metadata": metadata}
    file = {old: part[name] for name, old in _FILE_FIELDS.items() if name in part}
    return {"kind": "file", "file": file, **rest}


def write_parts(container: Mapping[str, Any], version: Version) -> Json:
    """Write a message or an artifact, with its parts in the format of `version`."""
    if version == "1.0":
        return dict(container)
    return {**container, "parts": [_part_0_3(part) for part in container["parts"]]}


def write_message(message: Mapping[str, Any], role: str, version: Version) -> Json:
    tags = (
        {"role": f"ROLE_{role.upper()}"} if version == "1.0" else {"kind": "message", "role": role}
    )
    return write_parts(message, version) | tags
