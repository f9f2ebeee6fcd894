"""Many records, made faster than by delegating."""

import time
from dataclasses import replace

from intentmesh.admin.rollup import SETTLED_S
from intentmesh.components.ledger.listing import time_partition, time_position
from intentmesh.ports.storage import Key
from intentmesh.storage.dynamodb_items import encode
from intentmesh_core.delivery.record import record_id
from tests.support.aws import client

BATCH_ITEMS = 25


async def copy_record(aws, key, count, *, over_s, rng):
    """Copy the planner's record of `key` under new ids, evenly over a time that has settled."""
    table = aws.open().table
    model = await table.get(Key(f"call#{record_id('planner', key)}"))
    copies, until = [], time.time() - SETTLED_S
    for number in range(count):
        id, partition = rng.randbytes(16).hex(), time_partition(rng.randrange(table.shards))
        place = f"{time_position(until - over_s * number / count)}#{id}"
        indexes = {"by_id": Key(f"id#{id}", place), "by_time": Key(partition, place)}
        copy = replace(model, key=Key(f"call#{id}"), indexes=indexes)
        copies.append({"PutRequest": {"Item": encode(copy)}})
    for start in range(0, count, BATCH_ITEMS):
        batch = {aws.name: copies[start : start + BATCH_ITEMS]}
        client("dynamodb").batch_write_item(RequestItems=batch)
