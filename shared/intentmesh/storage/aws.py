"""The store on AWS: DynamoDB, S3 and SQS. No client is made before its first use."""

import math
from typing import Any

from botocore.exceptions import ClientError

from intentmesh.aws import calls, clients
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import FORMAT, Message, Store
from intentmesh.storage import rules
from intentmesh.storage.dynamodb import DynamoTable

RECEIVE_LIMIT = 10  # of SQS
LONG_POLL_S = 2  # within the read timeout of the client


def open_aws(*, table: str, bucket: str, queue_url: str, clock: Clock, shards: int) -> Store:
    async def close() -> None:
        """Do nothing, because the clients are shared by the whole process."""

    queue = SqsQueue(queue_url)
    return Store(
        table=DynamoTable(table, clock, shards),
        blobs=S3Blobs(bucket, clock),
        queue=queue,
        close=close,
        index_lags=True,  # a global secondary index is eventually consistent
        inbox=queue,
        sweep=None,
        start_sync=None,
    )


class S3Blobs:
    """Blobs in S3. `get` checks the expiry itself, as the lifecycle rule deletes days late."""

    def __init__(self, bucket: str, clock: Clock) -> None:
        self._bucket = bucket
        self._clock = clock

    async def put(
        self, name: str, data: bytes, *, expires_at: float | None = None, sync: bool = True
    ) -> None:
        rules.check_blob(name, expires_at)
        metadata = {"format": str(FORMAT)}
        if expires_at is not None:
            metadata["expires-at"] = str(expires_at)
        await calls.call(
            "s3",
            lambda s3: s3.put_object(Bucket=self._bucket, Key=name, Body=data, Metadata=metadata),
            repeatable=True,
        )

    async def get(self, name: str) -> bytes | None:
        def read(s3: Any) -> bytes | None:
            try:
                found = s3.get_object(Bucket=self._bucket, Key=name)
            except ClientError as error:
                # S3 returns NoSuchKey only to a role that may list the bucket.
                if clients.error_code(error) == "NoSuchKey":
                    return None
                raise
            data: bytes = found["Body"].read()
            if float(found["Metadata"].get("expires-at", math.inf)) <= self._clock.now():
                return None
            rules.check_format(int(found["Metadata"].get("format", FORMAT)))
            return data

        return await calls.call("s3", read, repeatable=True)

    async def delete(self, name: str) -> None:
        await calls.call(
            "s3", lambda s3: s3.delete_object(Bucket=self._bucket, Key=name), repeatable=True
        )


class SqsQueue:
    def __init__(self, url: str) -> None:
        self._url = url

    async def send(self, body: str, *, delay_s: float = 0, sync: bool = True) -> None:
        delay = math.ceil(rules.queue_delay_s(delay_s))
        await calls.call(
            "sqs",
            lambda sqs: sqs.send_message(QueueUrl=self._url, MessageBody=body, DelaySeconds=delay),
            repeatable=True,
        )

    async def receive(self, *, limit: int, hide_s: float) -> list[Message]:
        request = {
            "QueueUrl": self._url,
            "MaxNumberOfMessages": min(limit, RECEIVE_LIMIT),
            "VisibilityTimeout": math.ceil(hide_s),
            "WaitTimeSeconds": LONG_POLL_S,
        }
        found = await calls.call("sqs", lambda sqs: sqs.receive_message(**request), repeatable=True)
        return [Message(each["ReceiptHandle"], each["Body"]) for each in found.get("Messages", [])]

    async def acknowledge(self, message: Message) -> None:
        await calls.call(
            "sqs",
            lambda sqs: sqs.delete_message(QueueUrl=self._url, ReceiptHandle=message.id),
            repeatable=True,
        )
