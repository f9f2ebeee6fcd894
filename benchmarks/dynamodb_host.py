"""One mesh process for the drill, on an emulator's DynamoDB and SQS, with its own worker."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import uvloop

from intentmesh.admin.configfile import load_config
from intentmesh.api.app import create_app
from intentmesh.delegation.jobs import work
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.hosts.serve.server import bound, listening
from intentmesh.hosts.serve.telemetry import ServerTelemetry
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from tests.support.aws import Resources, client


async def main(config, name, queue_url, port):
    store = Resources(name, queue_url).open()
    mesh = Mesh(store, secrets=HostSecrets(), telemetry=ServerTelemetry("warning"))
    await mesh.registry.apply(load_config(Path(config)), actor="drill")
    sqs = client("sqs")

    async def handle(message):
        with suppress(StoreUnavailable, sqs.exceptions.ReceiptHandleIsInvalid):
            await work(mesh, message["Body"])
            receipt = {"QueueUrl": queue_url, "ReceiptHandle": message["ReceiptHandle"]}
            await asyncio.to_thread(sqs.delete_message, **receipt)

    async with listening(create_app(mesh), bound(port=int(port))):
        while True:
            reply = await asyncio.to_thread(
                sqs.receive_message, QueueUrl=queue_url, MaxNumberOfMessages=10, VisibilityTimeout=5
            )
            for message in reply.get("Messages", []):
                mesh.background.spawn(handle(message))
            await asyncio.sleep(0.1)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
