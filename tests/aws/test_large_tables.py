"""What the functions read of a table with many records."""

from random import Random

import pytest
from werkzeug.wrappers import Response

from intentmesh.storage.dynamodb import SEARCHED
from tests.aws.records import copy_record
from tests.aws.samples import sample

RECORDS = 200


@pytest.fixture
async def filled(functions):
    await functions.delegate(request_id="model")
    await copy_record(functions.aws, "model", RECORDS, over_s=600, rng=Random(1))
    functions.moto.requests.clear()
    return functions


def queries(moto):
    return [r for r in moto.requests if r.operation == "Query" and b"by_time" in r.body]


async def test_usage_counts_each_record_once_and_reads_few_twice(filled, moto, monkeypatch):
    monkeypatch.setattr("intentmesh.admin.rollup.PAGE", 20)
    await filled.invoke("health", sample("schedule"))
    assert len(queries(moto)) * 20 < 2 * RECORDS
    assert (await filled.http("GET", "/v1/usage", "ops")).json()["calls"] == RECORDS + 1


async def test_a_search_that_is_cut_short_goes_on_from_its_cursor(filled, moto, monkeypatch):
    def in_small_pages(request, forward):
        return forward(request.body.replace(b'"Limit":', b'"Limit": 15, "Unused":'))

    monkeypatch.setattr("intentmesh.storage.dynamodb.SEARCHED", 40)
    moto.intercept, ids, sizes, after = in_small_pages, [], [], ""
    while after is not None:
        path = f"/v1/history?status=ok&limit=500&after={after}"
        page = (await filled.http("GET", path, "ops")).json()
        ids += [row["id"] for row in page["delegations"]]
        after, sizes = page["next"], [*sizes, len(page["delegations"])]
    assert max(sizes) <= 4 * 15
    assert (len(ids), ids) == (RECORDS + 1, sorted(set(ids), reverse=True))


@pytest.mark.parametrize(
    "call",
    [
        ("GET", "/v1/history?status=unknown", "ops"),
        ("POST", "/a2a", "planner", {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}),
    ],
    ids=["history", "ListTasks"],
)
async def test_a_search_of_an_endless_history_stops(functions, moto, call):
    page = (
        b'{"Items": [], "ScannedCount": 10000, "LastEvaluatedKey": {"by_time_sk": {"S": "%b"}}}'
        % (b"1" * 13 + b"#" + b"a" * 32)
    )
    moto.intercept = lambda r, forward: Response(page) if b"by_time" in r.body else forward()
    reply = await functions.http(*call)
    assert (reply.status_code, "error" in reply.json()) == (200, False)
    assert len(queries(moto)) * 10_000 == SEARCHED
