"""Reads the events of an A2A peer's stream, in either version."""

from typing import Any, NamedTuple

from intentmesh.protocols.a2a.parts import Fields, Json, read_artifact, read_message
from intentmesh.protocols.a2a.replies import TaskSnapshot, check_ids, read_snapshot, read_status
from intentmesh.protocols.a2a.wire import Malformed, State

_EVENT = Fields(statusUpdate=dict, artifactUpdate=dict)
_STATUS_UPDATE = Fields(taskId=str, contextId=str, status=dict, final=bool, metadata=dict)
_ARTIFACT_UPDATE = Fields(taskId=str, contextId=str, artifact=dict, append=bool)


class StatusUpdate(NamedTuple):
    task: str | None
    context: str | None
    state: State
    message: Json | None
    metadata: Json
    more_to_come: bool  # a 0.3 agent says that this is not its stream's last event


class ArtifactUpdate(NamedTuple):
    task: str | None
    context: str | None
    artifact: Json
    append: bool  # it adds to the artifact with this id, and does not replace it


Update = TaskSnapshot | StatusUpdate | ArtifactUpdate


def read_update(result: Any) -> Update:
    """Read the `result` of one event, or raise `Malformed`."""
    event = _EVENT.read(result, "result")
    if "artifactUpdate" in event or "artifact" in result:
        fields = _ARTIFACT_UPDATE.read(event.get("artifactUpdate", result), "artifactUpdate")
        artifact = read_artifact(fields.get("artifact"), "artifactUpdate.artifact")
        return ArtifactUpdate(*_ids(fields), artifact, fields.get("append", False))
    if "statusUpdate" in event or ("status" in result and "id" not in result):
        fields = _STATUS_UPDATE.read(event.get("statusUpdate", result), "statusUpdate")
        state, message = read_status(fields.get("status"), "statusUpdate.status")
        return StatusUpdate(
            *_ids(fields),
            state,
            read_message(message, "statusUpdate.status.message") if message else None,
            fields.get("metadata", {}),
            more_to_come=fields.get("final") is False,
        )
    if not result:
        raise Malformed("result: must hold a task, a message or an update.")
    return read_snapshot(result)


def _ids(fields: Json) -> tuple[str | None, str | None]:
    ids = fields.get("taskId") or None, fields.get("contextId") or None
    check_ids(*ids)
    return ids
