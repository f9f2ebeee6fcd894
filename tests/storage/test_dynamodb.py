"""What the AWS adapters do when AWS misbehaves."""

import json

import pytest
from werkzeug.wrappers import Response

from intentmesh.ports.storage import FORMAT, Item, Key, StoreUnavailable
from tests.support.aws import aws_error, client

KEY = Key("thing")


def fail_once(moto, code, status, *, after_applying):
    def intercept(request, forward):
        moto.intercept = None
        if after_applying:
            forward()
        return aws_error(code, status)

    moto.intercept = intercept


async def test_an_add_that_may_have_applied_is_never_repeated(on_aws, moto):
    fail_once(moto, "InternalServerError", 500, after_applying=True)
    with pytest.raises(StoreUnavailable):
        await on_aws.table.add(KEY, {"n": 1}, expires_at=None)
    assert (await on_aws.table.get(KEY)).counters == {"n": 1}


async def test_a_throttled_add_is_tried_again(on_aws, moto):
    fail_once(moto, "ProvisionedThroughputExceededException", 400, after_applying=False)
    assert (await on_aws.table.add(KEY, {"n": 1}, expires_at=None)).item.counters == {"n": 1}


async def test_a_claim_whose_reply_was_lost_is_still_won(on_aws, moto):
    fail_once(moto, "InternalServerError", 500, after_applying=True)
    assert (await on_aws.table.put(Item(KEY, version="mine"), if_version=None)).applied


async def test_a_refusal_costs_one_round_trip(on_aws, moto):
    await on_aws.table.put(Item(KEY, version="theirs"), if_version=None)
    await on_aws.table.put(Item(KEY, version="mine"), if_version=None)
    assert [request.operation for request in moto.requests] == ["PutItem", "PutItem"]


async def test_unprocessed_keys_are_asked_for_again(on_aws, moto):
    await on_aws.table.add(KEY, {"n": 1}, expires_at=None)

    def intercept(request, forward):
        moto.intercept = None
        left = request.json["RequestItems"]
        return Response(json.dumps({"Responses": {}, "UnprocessedKeys": left}))

    moto.intercept = intercept
    assert list(await on_aws.table.get_many([KEY])) == [KEY]


async def test_an_outage_is_store_unavailable_and_names_no_account(on_aws, moto):
    moto.intercept = lambda request, forward: aws_error("ServiceUnavailable", 503)
    for operation in (on_aws.table.get(KEY), on_aws.blobs.get("a"), on_aws.queue.send("a")):
        with pytest.raises(StoreUnavailable) as refusal:
            await operation
        assert "123456789012" not in str(refusal.value)


async def test_a_later_format_is_neither_read_nor_changed(on_aws, aws):
    later = {"pk": {"S": KEY.pk}, "sk": {"S": KEY.sk}, "format": {"N": str(FORMAT + 1)}}
    client("dynamodb").put_item(TableName=aws.name, Item=later)
    table = on_aws.table
    for operation in (table.get(KEY), table.add(KEY, {"n": 1}, expires_at=None), table.delete(KEY)):
        with pytest.raises(StoreUnavailable, match="Upgrade"):
            await operation
    assert client("dynamodb").scan(TableName=aws.name)["Items"] == [later]


async def test_ttl_never_removes_an_item_early(on_aws, aws, clock):
    await on_aws.table.add(KEY, {}, expires_at=clock.time + 10)
    [stored] = client("dynamodb").scan(TableName=aws.name)["Items"]
    assert 0 <= int(stored["ttl"]["N"]) - (clock.time + 10) < 1
