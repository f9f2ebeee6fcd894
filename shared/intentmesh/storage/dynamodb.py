"""The table on DynamoDB. Each operation is one round trip, refusals included, and none scans."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from botocore.exceptions import ClientError

from intentmesh.aws import calls, clients
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import CutShort, IndexName, Item, Key, StoreUnavailable, Written
from intentmesh.storage import rules
from intentmesh.storage.dynamodb_items import (
    Attributes,
    Expressions,
    decode,
    encode,
    key_attributes,
    key_names,
    key_value,
)

BATCH_KEYS = 100
MAX_TRIES = 6
SEARCHED = 200_000  # records that one search of history looks at, over all shards: about 90 MB


class DynamoTable:
    def __init__(self, name: str, clock: Clock, shards: int) -> None:
        self._name = name
        self._clock = clock
        self.shards = shards

    async def get(self, key: Key) -> Item | None:
        reply = await self._read(
            "get_item", TableName=self._name, Key=key_attributes(key), ConsistentRead=True
        )
        return _live(reply.get("Item"), self._clock.now())

    async def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        wanted = [key_attributes(key) for key in dict.fromkeys(keys)]
        starts = range(0, len(wanted), BATCH_KEYS)
        batches = await asyncio.gather(
            *(self._batch(wanted[start : start + BATCH_KEYS]) for start in starts)
        )
        now = self._clock.now()
        return {item.key: item for batch in batches for raw in batch if (item := _live(raw, now))}

    async def put(self, item: Item, *, if_version: str | None, sync: bool = True) -> Written:
        rules.check_size(item)
        now = self._clock.now()
        applied, found = await self._put(item, if_version, now, repeatable=True)
        return Written(True, item) if applied else rules.refused_put(item, _live(found, now))

    async def add(
        self,
        key: Key,
        counters: Mapping[str, int],
        *,
        expires_at: float | None,
        ceilings: Mapping[str, int] | None = None,
        consume: str | None = None,
        drop: Sequence[str] = (),
        note: int | None = None,
        sync: bool = False,
    ) -> Written:
        addition = rules.Addition(key, counters, expires_at, ceilings or {}, consume, drop, note)
        for _ in range(MAX_TRIES):
            now = self._clock.now()
            expressions = Expressions(now)
            request = expressions.request(
                Key=key_attributes(key),
                ConditionExpression=expressions.allows(addition),
                UpdateExpression=expressions.update(addition),
                ReturnValues="ALL_NEW",
            )
            applied, found = await self._write("update_item", request, repeatable=False)
            if applied and found:
                return Written(True, decode(found))
            stored = _live(found, now)
            if stored or not found:
                return Written(False, stored)
            # Replace an item that has expired but is not deleted yet, so that its counters do not
            # carry over. If several writers race, one replaces it and the others try again.
            fresh = addition.applied_to(None)
            if fresh is None:
                return Written(False, None)
            applied, _ = await self._put(fresh, None, now, repeatable=False)
            if applied:
                return Written(True, fresh)
        raise StoreUnavailable("A counter expired again and again while it was being written.")

    async def query(
        self,
        pk: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        index: IndexName | None = None,
        where: Mapping[str, Sequence[str]] | None = None,
    ) -> list[Item]:
        now = self._clock.now()
        expressions = Expressions(now)
        partition, order = key_names(index)
        key_condition = f"{partition} = {expressions.value(key_value(pk))}"
        if after:
            key_condition += (
                f" AND {order} {'<' if reverse else '>'} {expressions.value(key_value(after))}"
            )
        wanted = (where or {}).items()
        if not all(choices for _, choices in wanted):
            return []
        request = expressions.request(
            TableName=self._name,
            IndexName=index,
            ConsistentRead=index is None,
            KeyConditionExpression=key_condition,
            FilterExpression=" AND ".join(_label_filter(expressions, *label) for label in wanted),
        )
        request["ScanIndexForward"] = not reverse
        if limit is not None:
            # DynamoDB's limit counts the items that it looks at, kept or not.
            request["Limit"] = max(limit, 1000) if where else limit
        items: list[Item] = []
        scanned = 0
        while limit is None or len(items) < limit:
            if index == "by_time" and reverse and scanned >= SEARCHED / self.shards:
                raise CutShort(items, request["ExclusiveStartKey"]["by_time_sk"]["S"])
            page = await self._read("query", **request)
            scanned += page["ScannedCount"]
            items += [item for found in page["Items"] if (item := _live(found, now, index))]
            if "LastEvaluatedKey" not in page:
                break
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]
            if limit is not None:
                request["Limit"] = min(request["Limit"] * 4, 100_000)
        return items[:limit]

    async def delete(self, key: Key, *, if_version: str | None = None) -> bool:
        expressions = Expressions(self._clock.now())
        request = expressions.request(
            Key=key_attributes(key), ConditionExpression=expressions.at_version(if_version)
        )
        # The delete is not retried: a retry would report as absent an item that it had removed.
        applied, found = await self._write("delete_item", request, repeatable=False)
        if found:
            decode(found)  # refuses a later format
        return applied

    async def _put(
        self, item: Item, if_version: str | None, now: float, *, repeatable: bool
    ) -> tuple[bool, Attributes | None]:
        expressions = Expressions(now)
        condition = (
            expressions.absent() if if_version is None else expressions.at_version(if_version)
        )
        request = expressions.request(Item=encode(item), ConditionExpression=condition)
        return await self._write("put_item", request, repeatable=repeatable)

    async def _batch(self, keys: list[Attributes]) -> list[Attributes]:
        found: list[Attributes] = []
        request = {self._name: {"Keys": keys}}
        for tries in range(MAX_TRIES):
            reply = await self._read("batch_get_item", RequestItems=request)
            found += reply["Responses"].get(self._name, [])
            if not (request := reply.get("UnprocessedKeys")):
                return found
            await calls.back_off(tries)
        raise StoreUnavailable("dynamodb kept leaving keys unread: the table is throttled.")

    async def _read(self, operation: str, **request: Any) -> Any:
        return await calls.call(
            "dynamodb", lambda client: getattr(client, operation)(**request), repeatable=True
        )

    async def _write(
        self, operation: str, request: dict[str, Any], *, repeatable: bool
    ) -> tuple[bool, Attributes | None]:
        """Return whether the condition passed, and the item that DynamoDB sent back."""

        def write(client: Any) -> tuple[bool, Attributes | None]:
            try:
                reply = getattr(client, operation)(
                    TableName=self._name, ReturnValuesOnConditionCheckFailure="ALL_OLD", **request
                )
            except ClientError as error:
                if clients.error_code(error) != "ConditionalCheckFailedException":
                    raise
                refusal: Any = error.response
                return False, refusal.get("Item")
            return True, reply.get("Attributes")

        return await calls.call("dynamodb", write, repeatable=repeatable)


def _live(found: Attributes | None, now: float, index: IndexName | None = None) -> Item | None:
    if not found or ("expires_at" in found and float(found["expires_at"]["N"]) <= now):
        return None
    return decode(found, index)


def _label_filter(expressions: Expressions, name: str, choices: Sequence[str]) -> str:
    values = ", ".join(expressions.value({"S": choice}) for choice in choices)
    return f"{expressions.name('labels')}.{expressions.name(name)} IN ({values})"
