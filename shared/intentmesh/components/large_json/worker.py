"""The process that reads large JSON bodies, one at a time, over plain pipes.

A job is the line `FIELD SIZE`, and then the body. The answer is a line with the sizes of three
parts, and then the parts: the field's value as JSON, the JSON around it, and an envelope's
fingerprint. The field `-` stands for the whole body.

All three are empty if the body is invalid, or its field should not stay unparsed. The mesh then
reads that body itself, so every error has one source.
"""

import gc
import os
import signal
import sys
from typing import Any

from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import parse_envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.payloads.questions import question_in

NICENESS = 5  # the server goes first on a shared core, and a busy machine does not starve this
_NO_PARTS = (b"", b"", b"")


def split(data: Any, field: str) -> tuple[bytes, ...]:
    around = {field: data} if field == "-" else data
    value = around.get(field) if isinstance(around, dict) else None
    # The mesh must see a peer's question, and would not look for one in unparsed JSON.
    if not isinstance(value, dict | list) or question_in(value):
        return _NO_PARTS
    fingerprint = parse_envelope(data).fingerprint() if field == "payload" else ""
    return write_json(value), write_json(around | {field: None}), fingerprint.encode()


def answer(body: bytes, field: str) -> None:
    """Write the parts while the parsed body is still held, since freeing it takes a while."""
    try:
        data = read_json(body)
        parts = split(data, field)
    except MeshError:
        parts = _NO_PARTS
    sys.stdout.buffer.writelines([b"%d %d %d\n" % tuple(map(len, parts)), *parts])
    sys.stdout.buffer.flush()


def main() -> None:
    os.nice(NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server ends it, after its last call
    gc.freeze()
    gc.disable()  # collect between jobs, when there is little to search
    for line in sys.stdin.buffer:
        field, size = line.decode().split()
        answer(sys.stdin.buffer.read(int(size)), field)
        gc.collect()


if __name__ == "__main__":
    main()
