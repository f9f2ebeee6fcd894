"""The envelope and the ledger's lifecycle, as values."""

import json
from itertools import product
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentmesh.api.identity import by_iam
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.delivery.record import (
    TRANSITIONS,
    Event,
    IllegalMove,
    Record,
    State,
    action_on_repeat,
)
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.envelope import Envelope, parse_envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from tests.support.values import JSON


@given(JSON)
def test_any_payload_survives_writing_and_reading(payload):
    envelope = parse_envelope({"intent": "a", "text": "line\nbreak 🎉", "payload": payload})
    again = parse_envelope(read_json(envelope.model_dump_json()))
    assert (again, again.payload) == (envelope, payload)


@given(st.dictionaries(st.sampled_from(list(Envelope.model_fields)), JSON))
def test_any_fields_give_an_envelope_or_a_refusal(fields):
    try:
        assert len(parse_envelope({"intent": "a"} | fields).fingerprint()) == 32
    except MeshError as error:
        assert error.status == "invalid"


def test_camel_case_nulls_and_a_byte_order_mark_are_read():
    body = {"requestId": "r", "intent": "a", "text": None, "auth": {"delegationDepth": 2}}
    envelope = parse_envelope(read_json(json.dumps(body).encode("utf-8-sig")))
    assert (envelope.request_id, envelope.auth.delegation_depth, envelope.version) == (
        "r",
        2,
        "1.1",
    )


def test_the_last_of_a_repeated_key_wins():
    assert parse_envelope(read_json(b'{"intent": "a", "intent": "b"}')).intent == "b"


def test_a_large_integer_keeps_every_digit():
    assert read_json(b"[123456789012345678901234567890]") == [123456789012345678901234567890]


@pytest.mark.parametrize(
    ("payload", "migrated"),
    [
        ('{"a": 1}', {"a": 1}),
        ("[not JSON", "[not JSON"),
        ("42", "42"),
        ("", None),
        ({"a": 1}, {"a": 1}),
    ],
)
def test_version_1_0_migrates_its_embedded_json(payload, migrated):
    old = {"version": "1.0", "intent": "a", "sender": "", "payload": payload, "isExpired": False}
    envelope = parse_envelope(old | {"response_schema": {"json_schema": '{"type": "object"}'}})
    assert (envelope.version, envelope.payload, envelope.sender) == ("1.1", migrated, None)
    assert envelope.response_schema.json_schema == {"type": "object"}


def test_version_1_1_leaves_a_string_payload_alone():
    assert parse_envelope({"intent": "a", "payload": '{"a": 1}'}).payload == '{"a": 1}'


@pytest.mark.parametrize(("state", "event"), list(product(get_args(State), get_args(Event))))
def test_a_record_makes_only_the_moves_in_its_table(state, event):
    fields = dict.fromkeys(("id", "caller", "owner", "fingerprint", "root"), "x")
    record = Record(state=state, created_at=0, deadline=1, answer=Answer(status="ok"), **fields)
    if (state, event) in TRANSITIONS:
        assert record.after(event).state == TRANSITIONS[state, event]
    else:
        with pytest.raises(IllegalMove, match=f"{state}.*{event}"):
            record.after(event)
    assert record.state == state


def test_a_key_stored_with_rounded_numbers_replays_for_the_request_that_made_it():
    def record(amount, **fields):
        asked = parse_envelope({"intent": "pay", "payload": read_json(amount)}).fingerprint()
        fields |= dict.fromkeys(("id", "caller", "owner", "root"), "x") | {"fingerprint": asked}
        return Record(state="done", created_at=0, deadline=1, answer=Answer(status="ok"), **fields)

    retry = record("0.10000000000000001", exact=True)
    assert action_on_repeat(record("0.1"), retry, 2) == "replay"
    assert action_on_repeat(record("0.2"), retry, 2) == "conflict"
    assert action_on_repeat(record("0.1", exact=True), retry, 2) == "conflict"


def test_a_session_is_matched_to_its_role_in_its_own_account_only():
    role = "arn:aws:iam::111111111111:role/agents/planner"
    catalogue = Catalogue.model_validate({"callers": [{"id": "planner", "iam_role_arn": role}]})
    session = "arn:aws:sts::111111111111:assumed-role/planner/one"
    assert by_iam(catalogue, session).caller.id == "planner"
    for other in (session.replace("1111", "2222"), "arn:aws:iam::111111111111:user/planner"):
        with pytest.raises(MeshError):
            by_iam(catalogue, other)
