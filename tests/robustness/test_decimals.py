"""A number with more digits than a double holds is read and written with all of them."""

import json
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PlainSerializer, TypeAdapter, ValidationError
from pydantic_core import to_json

from intentmesh.components.schemas.result_check import ResultChecker
from intentmesh.protocols.hercules.wire import HerculesEnvelope
from intentmesh.sdk.results import as_type
from intentmesh_core.model.decimals import load_json, long_digits, write_json
from intentmesh_core.model.envelope import ResponseSchema, parse_envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json

NUMBERS = st.from_regex(
    r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,24})?([eE][+-]?[0-9]{1,2})?", fullmatch=True
)


def exactly(raw):
    return json.loads(raw, parse_float=Decimal)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(NUMBERS, max_size=5))
def test_every_number_keeps_its_value(numbers):
    raw = f'{{"z": [{",".join(numbers)}], "a": "{",".join(numbers)}"}}'.encode()
    written = write_json(read_json(raw))
    assert exactly(written) == exactly(raw)
    assert write_json(load_json(written)) == written


@pytest.mark.parametrize(
    "number",
    ["9007199254740993e0", "99999999999999.99", "1.00000000000000001e-99999999999999999999"],
)
def test_a_number_just_past_a_double_is_written_as_it_came(number):
    assert write_json(read_json(number)).decode() == number


def test_a_repeated_key_or_an_escaped_comma_hides_no_long_decimal():
    raw = '{"a": 1, "b": "\\u002c", "a": 2, "c": 0.30000000000000004, "d": 1.000000000000000001}'
    assert exactly(write_json(read_json(raw))) == exactly(raw)


def test_other_code_sees_the_nearest_double():
    value = read_json("[1.000000000000000001]")
    assert (value[0] * 2, to_json(value), json.dumps(value)) == (2.0, b"[1.0]", "[1.0]")


def test_a_decimal_field_gets_every_digit():
    amount = "1.000000000000000001"
    assert TypeAdapter(Decimal).validate_python(read_json(amount)) == Decimal(amount)


@pytest.mark.parametrize("amount", ["1.00000000000000001e-99999999999999999999", "0." + "1" * 5000])
def test_an_absurd_amount_of_money_is_rounded_or_refused_cleanly(amount):
    with suppress(MeshError):
        envelope = parse_envelope(read_json(f'{{"intent": "a", "max_cost_usd": {amount}}}'))
        assert len(str(envelope.max_cost_usd)) < 20


def test_long_digits_tell_values_apart_but_not_orders_of_keys():
    one, other = "1.000000000000000001", "1.000000000000000002"
    first, reordered, swapped = (
        long_digits(read_json(text))
        for text in (
            f'{{"a": {one}, "b": {other}}}',
            f'{{"b": {other}, "a": {one}}}',
            f'{{"a": {other}, "b": {one}}}',
        )
    )
    assert first == reordered != swapped
    assert long_digits(read_json("[0.30000000000000004, 1.50000000000000000000]")) == ""


async def test_a_schema_takes_a_long_decimal_as_a_number():
    result, checker = read_json("1.000000000000000001"), ResultChecker()
    assert await checker.check(ResponseSchema(json_schema={"type": "number"}), result) is None
    assert "type" in await checker.check(ResponseSchema(json_schema={"type": "string"}), result)


def test_a_generator_that_yields_a_long_decimal_is_written_whole():
    raw = b"[1,1.000000000000000001,3]"
    assert write_json(number for number in read_json(raw)) == raw


@pytest.mark.parametrize("text", ["<long>", "<long>1<long>", '\\"<long>', "1<long>"])
def test_text_that_looks_like_a_marked_number_stays_text(text):
    raw = f'["{text}",1.000000000000000001]'.encode()
    assert write_json(read_json(raw)) == raw


def test_a_models_own_serializer_finds_no_context():
    def shout(text, info):
        return text.upper() if info.context and info.context["loud"] else text

    class Note(BaseModel):
        text: Annotated[str, PlainSerializer(shout)]

    assert write_json(Note(text="hi")) == b'{"text":"hi"}'


def test_a_types_own_checks_see_every_digit():
    above_one = TypeAdapter(Annotated[Decimal, Field(gt=1)])
    assert as_type(above_one, read_json("1.000000000000000001")) > 1


def test_a_strict_type_with_a_long_decimal_is_read_by_the_rules_for_json():
    row = TypeAdapter(tuple[Decimal, date, int], config={"strict": True})
    read = as_type(row, read_json('[1.000000000000000001, "2030-01-01", 2]'))
    assert read == (Decimal("1.000000000000000001"), date(2030, 1, 1), 2)
    with pytest.raises(ValidationError):
        as_type(row, read_json('[1.000000000000000001, "2030-01-01", "2"]'))


@pytest.mark.parametrize(
    ("number", "stored"),
    [
        ("19.9", "d01ea815a5647b1799849f69ba29938a"),
        ("19.90", "fd910fc7d28c8f7cbd7bffa33776c4dd"),
        ("1.000000000000000001", "8ce240efdda2957049362488a1016f56"),
    ],
)
def test_a_hercules_request_keeps_the_fingerprint_that_stores_hold(number, stored):
    sent = f'{{"a": {number}}}'
    envelope = HerculesEnvelope(intent="a", payload=read_json(sent), payload_as_sent=sent)
    assert envelope.fingerprint() == stored
