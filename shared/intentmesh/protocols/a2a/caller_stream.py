"""Writes the events of a task's stream for an A2A caller, in either version."""

import io

from intentmesh.protocols.a2a.caller import Task, write_status, write_task
from intentmesh.protocols.a2a.parts import Json, write_parts
from intentmesh.protocols.a2a.wire import RUNNING, Version
from intentmesh_core.delivery.events import Event, Progress

_KEY_IN_1_0 = {"status-update": "statusUpdate", "artifact-update": "artifactUpdate"}


class TaskEvents:
    """The events of one turn of a task. Its output goes out as the chunks of one artifact."""

    def __init__(self, task_id: str, context_id: str, version: Version) -> None:
        self._ids = {"taskId": task_id, "contextId": context_id}
        self._version = version
        self._artifact_id = f"{task_id}-0"
        self._sent = io.StringIO(newline="")
        self._is_appended = False  # whether the output has ended with a chunk that adds to it

    def opening(self, now: float) -> Json:
        """The task as it starts, when there is nothing else to say of it."""
        status = write_status("working", now, self._version)
        task = {"id": self._ids["taskId"], "contextId": self._ids["contextId"], "status": status}
        return {"task": task} if self._version == "1.0" else {"kind": "task", **task}

    def progress(self, event: Event, report: Progress, now: float) -> Json:
        message = None
        if report.message:
            message_id = f"{self._ids['taskId']}-{round(now * 1000)}-{event.id}"
            message = {"messageId": message_id, **self._ids, "parts": [{"text": report.message}]}
        fields: Json = {"status": write_status("working", now, self._version, message)}
        if report.fraction is not None:
            fields["metadata"] = {"intentmesh": {"fraction": report.fraction}}
        return self._status_update(fields, final=False)

    def delta(self, text: str) -> Json:
        artifact = {"artifactId": self._artifact_id, "parts": [{"text": text}]}
        append = self._sent.tell() > 0
        self._sent.write(text)
        return self._artifact_update(write_parts(artifact, self._version), append, last=False)

    def closing(self, task: Task, *, final: bool) -> list[Json]:
        """What the stream has not yet said of a turn that has ended, and then its status."""
        written = write_task(task, self._version)
        updates = [
            self._rest_of_output(artifact)
            if place == 0 and self._sent.tell()
            else self._artifact_update(artifact, False, last=True)
            for place, artifact in enumerate(written.get("artifacts", ()))
        ]
        fields = {"status": written["status"], "metadata": written["metadata"]}
        is_silent = task.state == "completed" and "message" not in written["status"]
        # Repeat an appended text in the status. ADK's client keeps only the last thing that is
        # said, and would otherwise be left with an empty chunk as the answer.
        if self._is_appended and len(updates) == 1 and is_silent:
            parts = [{"text": self._sent.getvalue()}]
            said = {"messageId": f"{task.answer.request_id}-reply", **self._ids, "parts": parts}
            fields["status"] = write_status(task.state, task.at, self._version, said)
        return [*updates, self._status_update(fields, final=final and task.state not in RUNNING)]

    def _rest_of_output(self, artifact: Json) -> Json:
        """End the streamed artifact. If the result is not its text and more, replace it."""
        artifact, sent = artifact | {"artifactId": self._artifact_id}, self._sent.getvalue()
        match artifact["parts"]:
            case [{"text": str(text)} as part] if text.startswith(sent):
                rest = artifact | {"parts": [part | {"text": text[len(sent) :]}]}
                self._sent.write(text[len(sent) :])
                self._is_appended = True
                return self._artifact_update(rest, True, last=True)
        return self._artifact_update(artifact, False, last=True)

    def _artifact_update(self, artifact: Json, append: bool, *, last: bool) -> Json:
        fields = {"artifact": artifact, "append": append, "lastChunk": last}
        return self._event("artifact-update", fields)

    def _status_update(self, fields: Json, *, final: bool) -> Json:
        only_in_0_3 = {"final": final} if self._version == "0.3" else {}
        return self._event("status-update", fields | only_in_0_3)

    def _event(self, kind: str, fields: Json) -> Json:
        if self._version == "1.0":
            return {_KEY_IN_1_0[kind]: self._ids | fields}
        return {"kind": kind, **self._ids, **fields}
