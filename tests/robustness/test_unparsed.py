"""JSON that is left unparsed is accepted, refused and fingerprinted just as parsed JSON is."""

import json
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from intentmesh_core.model import jsontext
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import RawJson, parsed, write_json
from intentmesh_core.model.envelope import parse_envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.payloads import canonical, slicing, unparsed

SEEDED = settings(derandomize=True, max_examples=300, deadline=None)
NUMBERS = st.one_of(
    st.integers().map(str),
    st.floats(-1e99, 1e99).filter(lambda x: not 0 < abs(x) < 1e-99).map(repr),
    st.sampled_from(["1.000000000000000001", "0.10000000000000001", "19.90", "1E2", "-0", "-0.0"]),
    st.sampled_from(["0.00001", "10.00001", "-0.000012", "1e16", "1.5e-7", "12345678901234567.0"]),
)
WORDS = st.sampled_from(
    ["", "a", "b", "1e5,", "0.00001", '"', "\\", "[{", "]", ":", "é", "東", "x", "😀", "\x7f"]
)
STRINGS = st.builds(
    json.dumps, st.lists(WORDS, max_size=3).map("".join), ensure_ascii=st.booleans()
)
STRINGS |= st.sampled_from(['"\\u003a"', '"\\u0061"', '"\\/\\b\\u001f"', '"\\uffff"', '"<long>"'])
COMMAS = st.sampled_from([",", ", ", "\r\n,\t"])


def containers(inner):
    members = st.builds("{}: {}".format, STRINGS, inner)
    arrays = st.builds(str.join, COMMAS, st.lists(inner, max_size=6)).map("[{}]".format)
    objects = st.builds(str.join, COMMAS, st.lists(members, max_size=4)).map("{{{}}}".format)
    return arrays | objects


TEXTS = containers(st.recursive(NUMBERS | STRINGS | st.just("null"), containers, max_leaves=12))
PIECES = st.sampled_from(
    ["1.000000000000000001", '"<long>"', '"<long>#0<long>"', '"\\"#1"', '{"a":null}', "[]"]
)


@contextmanager
def all_is_large(piece_bytes=16):
    with ExitStack() as stack:
        for module in (jsontext, slicing, unparsed):
            stack.enter_context(patch.object(module, "LARGE_BYTES", 2))
        stack.enter_context(patch.object(jsontext, "_has_many_values", lambda _: True))
        stack.enter_context(patch.object(canonical, "PIECE_BYTES", piece_bytes))
        yield


def with_canonical(raw):
    steps = canonical.in_steps(raw)
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    return end.value.value


def fingerprint(payload):
    return parse_envelope({"intent": "é", "text": "t", "payload": payload}).fingerprint()


def outcome(body, paths):
    try:
        return to_json(read_json(body, unparsed=paths))
    except MeshError as error:
        return error.code, error.message


def repeats_a_key(text):
    repeats = []
    json.loads(text, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    return any(repeats)


@SEEDED
@given(TEXTS, st.sampled_from([1, 16, 64, 10_000]))
@example('[{"a":1,"a":"\\u003a"}]', 64)
@example("[0.00001, 10.00001, 1e16, 1.5e-7]", 64)
def test_the_fingerprint_is_that_of_the_parsed_value(text, piece_bytes):
    value = read_json(text)
    with all_is_large(piece_bytes):
        raw = read_json(f'{{"payload": {text}}}', unparsed=["payload"])["payload"]
        ready = with_canonical(raw)
    assert b"\n" not in raw.text and b"\r" not in raw.text
    assert fingerprint(ready) == fingerprint(value)
    assert write_json(parsed(ready)) == write_json(value)
    assert isinstance(ready, RawJson) != repeats_a_key(text)


@SEEDED
@given(
    TEXTS, st.integers(0, 500), st.integers(0, 2), st.binary(max_size=1) | STRINGS.map(str.encode)
)
def test_a_damaged_text_gets_the_same_answer(text, at, cut, added):
    body = f'{{"a": [{{"b": {text}}}], "c": 1}}'.encode()
    at %= len(body)
    body = body[:at] + added + body[at + cut :]
    expected = outcome(body, ())
    with all_is_large():
        assert outcome(body, ["a.b"]) == outcome(body, [""]) == expected


@pytest.mark.parametrize(
    "last",
    [
        *(b"NaN", b"-Infinity", b"01", b"1.", b'"\\ud800"', b'"\xff"', b'"\xed\xa0\x80"', b'"\t"'),
        *(b"1e308", b"1e309", b"-1E+0999", b"1e-999", b"9" * 400 + b".5", b"9" * 4300, b"9" * 4301),
        *(b"[" * depth + b"1" + b"]" * depth for depth in (98, 99, 100, 5000)),
        b'["\\"]]]\\\\",' * 99 + b"1" + b"]" * 99,
    ],
    ids=lambda last: f"{last[:12]}-{len(last)}",
)
def test_the_limits_hold_at_their_edges(last):
    body = b'{"payload": [%b%b]}' % (b"1," * 60_000, last)
    assert outcome(body, ["payload"]) == outcome(body, [""]) == outcome(body, ())


def test_padding_does_not_let_a_short_body_go_unchecked():
    body = b'{"payload": [%bNaN]}%b' % (b"1," * 40_000, b" " * 40_000)
    assert outcome(body, ["payload"])[0] == "bad_json"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(PIECES, st.booleans()), max_size=6))
def test_raw_json_is_written_as_its_value_is(pieces):
    mixed = [RawJson(text.encode()) if is_raw else read_json(text) for text, is_raw in pieces]
    assert write_json(mixed).decode() == f"[{','.join(text for text, _ in pieces)}]"


def test_other_code_sees_the_parsed_value():
    raw, value = RawJson(b'{"b":[1],"a":2.5}'), {"b": [1], "a": 2.5}
    lazy, plain = (parse_envelope({"intent": "a", "payload": each}) for each in (raw, value))
    assert (lazy.payload, lazy.model_dump(), to_json(lazy), lazy.fingerprint()) == (
        (value, plain.model_dump(), to_json(plain), plain.fingerprint())
    )
    assert Answer(status="ok", result=raw).result == value
