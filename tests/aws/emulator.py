"""MiniStack on loopback, with the built template deployed to it by the SAM CLI."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from intentmesh.hosts.aws.stack import outputs
from intentmesh.hosts.aws.stack_name import from_samconfig
from tests.support.aws import REGION, ROOT, client, pointed_at

TOOLS = ROOT / ".tools"
BUILD = ROOT / os.environ.get("EMULATED_BUILD", ".aws-sam/build")


@contextmanager
def ministack(folder):
    """Run the emulator, with IAM enforced, and send this process's AWS calls to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    settings = {
        "BIND_HOST": "127.0.0.1",  # its default is every interface
        "GATEWAY_PORT": str(port),
        "MINISTACK_HOST": "127.0.0.1",
        "SFTP_ENABLED": "0",  # these two would open ports of their own
        "IOT_MTLS_ENABLED": "0",
        "DOCKER_HOST": f"unix://{folder}/no-docker",  # or it removes other MiniStacks' containers
        "AUTH": "true",
        "TMPDIR": str(folder),
    }
    log = folder / "ministack.log"
    with pointed_at(url), log.open("w") as output:
        process = subprocess.Popen(
            [TOOLS / "ministack/bin/ministack"],
            env=os.environ | settings,
            cwd=folder,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            while not _listens(port):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its function instances
            process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Stack:
    def __init__(
        self,
        emulator_url,
    ):
        self.name = from_samconfig(ROOT)
        self._emulator_url = emulator_url
        self.deploy()

    def deploy(self, **parameters):
        command = [TOOLS / "sam/bin/sam", "deploy", "--template-file", BUILD / "template.yaml"]
        command += ["--config-file", ROOT / "samconfig.toml", "--no-confirm-changeset"]
        command += ["--region", REGION]
        if parameters:
            command += ["--parameter-overrides", *map("=".join, parameters.items())]
        done = subprocess.run(
            command,
            env=os.environ | {"SAM_CLI_POLL_DELAY": "0.2"},
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        self.outputs = outputs(self.name)
        # The bucket refuses requests without TLS, and the emulator is reached over plain HTTP.
        client("s3").delete_bucket_policy(Bucket=self.outputs["Bucket"])
        api, stage = self.resource("Api"), self.outputs["Url"].rpartition("/")[2]
        self.url = f"{self._emulator_url}/_aws/execute-api/{api}/{stage}"

    def apply(self, config, folder):
        """Run `intentmesh apply` as the deployer would, in the repository's folder."""
        path = folder / "mesh.yaml"
        path.write_text(json.dumps(config))
        command = [Path(sys.executable).with_name("intentmesh"), "apply", path]
        done = subprocess.run(
            command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def invoke(self, function, event):
        name = self.resource(f"{function.title()}Function")
        return client("lambda").invoke(FunctionName=name, Payload=json.dumps(event), LogType="Tail")

    def resource(self, logical_id):
        reply = client("cloudformation").describe_stack_resource(
            StackName=self.name, LogicalResourceId=logical_id
        )
        return reply["StackResourceDetail"]["PhysicalResourceId"]
