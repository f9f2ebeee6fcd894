"""Opens a store from its location. A new kind of store adds a location type and a branch here."""

from pathlib import Path
from typing import NamedTuple

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Store


class AwsLocation(NamedTuple):
    """The DynamoDB table, S3 bucket and SQS queue of one stack."""

    table: str
    bucket: str
    queue_url: str
    shards: int


def open_store(location: Path | AwsLocation, clock: Clock) -> Store:
    """Open the SQLite file at a path, or a stack's resources on AWS.

    Only the adapter in use is imported, so `serve` starts without loading the AWS SDK.
    """
    if isinstance(location, Path):
        from intentmesh.storage.sqlite import open_sqlite

        return open_sqlite(location, clock)

    from intentmesh.storage.aws import open_aws

    return open_aws(**location._asdict(), clock=clock)
