"""AWS for tests: moto on loopback, with dummy credentials and the template's own table.

Import the fixtures that you need, with those that they use:

    from tests.support.aws import aws, aws_store, moto  # noqa: F401

`aws` points boto3, and any child process, at moto, and gives a fresh table, bucket and queue.
`aws_store` is the `Store` over them, on the system clock; `aws.open(clock)` makes another.
"""

import io
import json
import logging
import os
import threading
import uuid
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import yaml

from intentmesh.aws import clients
from intentmesh.ports.runtime import Clock

ROOT = Path(__file__).parents[2]
REGION = "us-east-1"


def dummy_environment(endpoint):
    """Settings under which no AWS client can reach anything but `endpoint`."""
    return {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_SESSION_TOKEN": "",
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "SAM_CLI_TELEMETRY": "0",
    }


@contextmanager
def pointed_at(endpoint, **variables):
    """Send this process's AWS calls to `endpoint`."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in (dummy_environment(endpoint) | variables).items():
            patch.setenv(name, value)
        clients.choose()
        try:
            yield
        finally:
            clients.choose()


class _TemplateLoader(yaml.SafeLoader):
    def intrinsic(self, name, node):
        is_list = isinstance(node, yaml.SequenceNode)
        value = self.construct_sequence(node, deep=True) if is_list else node.value
        return {name if name == "Ref" else f"Fn::{name}": value}


_TemplateLoader.add_multi_constructor("!", _TemplateLoader.intrinsic)


@cache
def template():
    return yaml.load((ROOT / "template.yaml").read_text(), _TemplateLoader)


class Request(NamedTuple):
    service: str
    operation: str  # DynamoDB's, SQS's and other JSON APIs' own name; else the HTTP method
    path: str
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Moto:
    """A moto server that records requests, and lets a test answer in its place."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests: list[Request] = []
        # Takes a request and a function that passes it to moto. Returns a werkzeug Response.
        self.intercept: Callable | None = None
        self._backend = DomainDispatcherApplication(create_backend_app)
        self._one_at_a_time = threading.Lock()  # moto's conditional writes are not atomic
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, environ, start_response):
        from werkzeug.datastructures import EnvironHeaders
        from werkzeug.wrappers import Response

        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        request = Request(
            environ["HTTP_AUTHORIZATION"].split("/")[3],
            environ.get("HTTP_X_AMZ_TARGET", environ["REQUEST_METHOD"]).rpartition(".")[2],
            environ["PATH_INFO"],
            EnvironHeaders(environ),
            body,
        )
        self.requests.append(request)

        def forward(body=body):
            given = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
            with self._one_at_a_time:
                return Response.from_app(self._backend, environ | given, buffered=True)

        response = self.intercept(request, forward) if self.intercept else forward()
        return response(environ, start_response)


def aws_error(code, status=400):
    from werkzeug.wrappers import Response

    body = json.dumps({"__type": code, "message": "Refused for account 123456789012."})
    return Response(body, status, {"X-Amzn-ErrorType": code})


@dataclass
class Resources:
    name: str  # of the table and of the bucket
    queue_url: str

    @classmethod
    def create(cls):
        name = f"mesh-{uuid.uuid4().hex[:12]}"
        table = template()["Resources"]["Table"]["Properties"]
        parts = ("BillingMode", "AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes")
        client("dynamodb").create_table(TableName=name, **{part: table[part] for part in parts})
        client("s3").create_bucket(Bucket=name)
        return cls(name, client("sqs").create_queue(QueueName=name)["QueueUrl"])

    def open(self, clock=None, shards=4):
        from intentmesh.storage.aws import open_aws

        return open_aws(
            table=self.name,
            bucket=self.name,
            queue_url=self.queue_url,
            clock=clock or Clock(),
            shards=shards,
        )

    def take_messages(self):
        """Remove and return the queue's due messages."""
        sqs = client("sqs")
        reply = sqs.receive_message(QueueUrl=self.queue_url, MaxNumberOfMessages=10)
        for message in reply.get("Messages", []):
            sqs.delete_message(QueueUrl=self.queue_url, ReceiptHandle=message["ReceiptHandle"])
        return [message["Body"] for message in reply.get("Messages", [])]


def client(service):
    """A patient client, for a test's own calls: moto loads each service on first use."""
    return clients.client(service, read_timeout_s=60)


@cache
def _shared_moto():
    server = Moto()
    with pointed_at(server.url):
        return server, clients.session()._session.get_component("data_loader")


@pytest.fixture
def moto():
    server, loader = _shared_moto()
    server.intercept = None
    server.requests.clear()
    with pointed_at(server.url):
        # Reading the service models again would take most of each test's time.
        clients.session()._session.register_component("data_loader", loader)
        yield server


@pytest.fixture
def aws(moto):
    resources = Resources.create()
    moto.requests.clear()
    return resources


@pytest.fixture
def aws_store(aws):
    return aws.open()
