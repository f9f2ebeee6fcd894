"""A peer's task, built up from its snapshots and updates, and the text that it has put out.

The output is the text of the artifacts, in their order. What has been passed on is always the
start of that text. If the agent rewrites a part that has gone out, nothing more is passed on, and
the result alone has the new text.
"""

import io

from pydantic_core import to_json

from intentmesh.net.exchange import reply_too_large
from intentmesh.protocols.a2a.content import text_of
from intentmesh.protocols.a2a.parts import Json, check_count
from intentmesh.protocols.a2a.replies import TaskSnapshot
from intentmesh.protocols.a2a.updates import ArtifactUpdate, StatusUpdate
from intentmesh.protocols.a2a.wire import RUNNING, State
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import write_json


class _Artifact:
    """An artifact whose chunks of text are joined into one part, as they are one text."""

    def __init__(self, artifact: Json, place: int) -> None:
        self.place = place
        self.fields = {name: value for name, value in artifact.items() if name != "parts"}
        self.size = len(to_json(self.fields))
        self.parts: list[tuple[Json, list[str]]] = []  # each with the chunks of its text

    def add(self, parts: list[Json], *, join: bool) -> None:
        for part in parts:
            text = part.get("text")
            if text is not None:
                part = part | {"text": ""}
                self.size += len(text.encode())
            if join and text is not None and self.parts and self.parts[-1][0] == part:
                self.parts[-1][1].extend(filter(None, [text]))
            else:
                self.parts.append((part, [text] if text else []))
                self.size += len(write_json(part))

    @property
    def text(self) -> str:
        return "".join(chunk for _, chunks in self.parts for chunk in chunks)

    def whole(self) -> Json:
        parts = [
            part | {"text": "".join(chunks)} if "text" in part else part
            for part, chunks in self.parts
        ]
        return self.fields | {"parts": parts}


class TaskDraft:
    def __init__(self, output: PeerOutput) -> None:
        self.state: State = "submitted"
        self.has_begun = False  # whether the agent has given any sign of work
        self._output = output
        self._message: Json | None = None
        self._metadata: Json = {}
        self._metadata_size: int | None = None  # counted once an update adds to it
        self._artifacts: list[_Artifact] = []
        self._by_id: dict[str | None, _Artifact] = {}
        self._size = self._parts = 0  # of all the artifacts
        self._sent = io.StringIO(newline="")
        self._is_all_sent = True  # whether `_sent` equals the artifacts' text
        self._last_with_text = 0  # the place of the artifact that the output has reached

    def take_snapshot(self, snapshot: TaskSnapshot, *, join: bool) -> None:
        """Start again from the whole task. With `join`, its parts are a stream's chunks."""
        is_new = snapshot.message != self._message
        self._metadata, self._metadata_size = dict(snapshot.metadata), None
        self._set_status(snapshot.state, snapshot.message, report=is_new)
        self._artifacts, self._by_id, self._size, self._parts = [], {}, 0, 0
        for artifact in snapshot.artifacts:
            self._add_parts(self._new_artifact(artifact), artifact["parts"], join=join)
        if snapshot.state in RUNNING or (snapshot.state == "completed" and self._sent.tell()):
            self._catch_up()

    def take_status(self, update: StatusUpdate) -> None:
        if update.metadata:
            self._add_metadata(update.metadata)
        self._set_status(update.state, update.message, report=True)

    def take_artifact(self, update: ArtifactUpdate) -> None:
        parts = update.artifact["parts"]
        known = self._by_id.get(update.artifact.get("artifactId"))
        replaced = None if update.append else known
        artifact = known if known and update.append else self._new_artifact(update.artifact, known)
        self._add_parts(artifact, parts, join=update.append)
        if not self._is_all_sent:
            return
        text = "".join([part.get("text", "") for part in parts])
        before = replaced.text if replaced else ""
        is_continued, text = text.startswith(before), text.removeprefix(before)
        if not is_continued or (text and artifact.place < self._last_with_text):
            self._is_all_sent = False
        elif text:
            self._last_with_text = artifact.place
            self._send(text)

    def finish(self, task: str | None, context: str | None) -> TaskSnapshot:
        """The task as it has ended, or stopped to ask."""
        artifacts, message = [each.whole() for each in self._artifacts], self._message
        if self._sent.tell():
            artifacts = self._output.redact_json(artifacts)
            message = self._output.redact_json(message)
            if self.state == "completed":
                self._output.finish()
        return TaskSnapshot(task, context, self.state, message, artifacts, self._metadata)

    def _add_metadata(self, fields: Json) -> None:
        """Measure only what changes, so that an update takes time in proportion to its size."""
        size = self._metadata_size or len(write_json(self._metadata))
        replaced = {name: self._metadata[name] for name in fields if name in self._metadata}
        self._metadata_size = size + len(write_json(fields)) - len(write_json(replaced))
        self._metadata |= fields
        if self._size + self._metadata_size > limits.REPLY_BYTES:
            raise reply_too_large()

    def _set_status(self, state: State, message: Json | None, *, report: bool) -> None:
        self.state, self._message = state, message
        self.has_begun |= state not in ("submitted", "rejected")
        if report and message and state == "working":
            self._output.progress(text_of(message["parts"]))

    def _new_artifact(self, fields: Json, replaced: _Artifact | None = None) -> _Artifact:
        self.has_begun = True
        artifact = _Artifact(fields, replaced.place if replaced else len(self._artifacts))
        if replaced:
            self._artifacts[replaced.place] = artifact
            self._size -= replaced.size
            self._parts -= len(replaced.parts)
        else:
            self._artifacts.append(artifact)
            check_count(len(self._artifacts), "task.artifacts")
        self._size += artifact.size
        self._by_id[fields.get("artifactId")] = artifact
        return artifact

    def _add_parts(self, artifact: _Artifact, parts: list[Json], *, join: bool) -> None:
        size, count = artifact.size, len(artifact.parts)
        artifact.add(parts, join=join)
        self._size += artifact.size - size
        self._parts += len(artifact.parts) - count
        check_count(self._parts, "task.artifacts.parts")
        if self._size > limits.REPLY_BYTES:
            raise reply_too_large()

    def _catch_up(self) -> None:
        """Pass on the text that has not gone out, if what has gone out is still its start."""
        texts, sent = [each.text for each in self._artifacts], self._sent.tell()
        whole = "".join(texts)
        self._is_all_sent = len(whole) >= sent and whole.startswith(self._sent.getvalue())
        self._last_with_text = max((place for place, text in enumerate(texts) if text), default=0)
        if self._is_all_sent:
            self._send(whole[sent:])

    def _send(self, text: str) -> None:
        self._sent.write(text)
        self._output.delta(text)
