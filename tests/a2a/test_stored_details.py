"""What format 1 stored of conversations is read, and written again under the same names."""

import json

import pytest

from intentmesh.components.ledger.turn_log import TurnLog
from intentmesh_core.delivery.record import Job, Record
from intentmesh_core.model.conversation import PeerIds


def test_a_stored_job_keeps_its_message_and_the_peers_ids():
    stored = {
        "message": {"messageId": "m", "parts": [{"text": 0}], "metadata": {"empty": None}},
        "metadata": {"tenant": None},
        "output_modes": ["text/plain"],
        "extensions": "urn:example",
        "context": "c",
        "task": "t",
    }
    job = Job.model_validate_json(json.dumps({"conversation": stored}))
    assert (job.details.context_id, job.details.task_id) == ("c", "t")
    assert json.loads(job.model_dump_json(exclude_none=True))["conversation"] == stored


@pytest.mark.parametrize(
    "stored",
    [
        {"state": "input-required", "context": "c", "task": "t", "interrupted": True},
        {"state": "completed", "whole": True, "bare": True},
        {"mode": "tool", "confidence": 0.0, "embedded": True},
    ],
    ids=["question", "message", "hercules"],
)
def test_a_stored_record_keeps_the_details_of_its_reply(stored):
    fields = dict.fromkeys(("id", "caller", "owner", "fingerprint", "root"), "x")
    fields |= {"state": "done", "created_at": 1, "deadline": 2, "answer": {"status": "ok"}}
    record = Record.model_validate_json(json.dumps(fields | {"conversation": stored}))
    assert json.loads(record.model_dump_json(exclude_none=True))["conversation"] == stored


def test_a_stored_turn_log_is_written_back_byte_for_byte():
    stored = (
        '{"turns":[["a",null,null,null],["b","p","i",{}],["c","p","i",{"context":"c","task":"t"}]],'
        '"cancelled_at":1.5,"version":"v"}'
    )
    log = TurnLog.model_validate_json(stored)
    assert log.find("c").peer_ids == PeerIds(context_id="c", task_id="t")
    assert log.model_dump_json() == stored
