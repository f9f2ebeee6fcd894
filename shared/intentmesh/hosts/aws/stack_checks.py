"""Checks a deployed stack against its quotas and its own catalogue. Nothing is changed."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote, urlsplit

from botocore.exceptions import BotoCoreError, ClientError

from intentmesh.aws import clients
from intentmesh.hosts.aws.lambda_fit import peer_on_lambda, secret_on_lambda, secrets_of
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import SecretRef
from intentmesh_core.model.findings import Finding, ok, problem, warning

_GATEWAY_HOST = re.compile(r"([a-z0-9]+)\.execute-api\.([a-z0-9-]+)\.amazonaws\.com")
_AGENTCORE_PATH = re.compile(r"/runtimes/(arn:.+?)/invocations")
_USUAL_QUOTA = 1000


class StackChecks:
    def __init__(self, described: dict[str, Any], catalogue: Catalogue) -> None:
        """`described` is the stack as CloudFormation's DescribeStacks gives it."""
        self._stack, self._catalogue = described, catalogue
        self._parameters = {
            row["ParameterKey"]: row["ParameterValue"] for row in described.get("Parameters", [])
        }
        _, self._partition, _, self._region, self._account, *_ = described["StackId"].split(":")
        self._peer_arns = [arn.strip() for arn in self._parameters["PeerArns"].split(",")]
        self._on_lambda = self._parameters.get("JobsRunOn", "lambda") == "lambda"

    def run(self) -> Iterator[Finding]:
        yield self._status()
        yield _if_permitted("quota", self._quota)
        yield _if_permitted("worker", self._worker)
        yield _if_permitted("dead letters", self._dead_letters)
        yield self._callers()
        yield from self._model()
        if secret := self._catalogue.identity.hercules_secret:
            yield from self._secret("identity.hercules_secret", secret)
        for peer in self._catalogue.peers:
            if peer.trust != "denied":
                yield from self._peer(peer)

    def _status(self) -> Finding:
        status = self._stack["StackStatus"]
        if status in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
            return ok("stack", f"Its status is {status}.")
        return warning("stack", f"Its status is {status}. Read its events in CloudFormation.")

    def _quota(self) -> Finding:
        limits = clients.client("lambda").get_account_settings()["AccountLimit"]
        quota = limits.get("UnreservedConcurrentExecutions", limits["ConcurrentExecutions"])
        workers = int(self._parameters.get("WorkerConcurrency", quota))
        seen = f"The account may run {quota} Lambda instances at once, and jobs may take {workers}."
        if 2 * workers > quota:
            advice = f"Set WorkerConcurrency to at most {max(2, quota // 2)}, or raise the quota."
            return problem("quota", f"{seen} Jobs can then block the API. {advice}")
        if quota < _USUAL_QUOTA // 10:
            advice = f"Ask for {_USUAL_QUOTA} concurrent executions in Service Quotas."
            return warning("quota", f"{seen} Calls past that get HTTP 500. {advice}")
        return ok("quota", seen)

    def _worker(self) -> Finding:
        if not self._on_lambda:
            return ok("worker", "Jobs run under `serve --stack`, as JobsRunOn says.")
        found = clients.client("lambda").list_event_source_mappings(
            FunctionName=self._resource("WorkerFunction")
        )
        if any(mapping["State"] == "Enabled" for mapping in found["EventSourceMappings"]):
            return ok("worker", "It reads the job queue.")
        advice = "Enable the SQS trigger of WorkerFunction, or set JobsRunOn to containers."
        return problem("worker", f"It does not read the job queue. {advice}")

    def _dead_letters(self) -> Finding:
        name = "ApproximateNumberOfMessages"
        found = clients.client("sqs").get_queue_attributes(
            QueueUrl=self._resource("DeadLetterQueue"), AttributeNames=[name]
        )
        if count := int(found["Attributes"][name]):
            advice = "Find the cause in the log, then redrive them to the job queue."
            return warning("dead letters", f"The queue holds {count}. {advice}")
        return ok("dead letters", "There are none.")

    def _callers(self) -> Finding:
        callers, uses_iam = self._catalogue.callers, self._parameters["CallerAuth"] == "iam"
        usable = [
            caller
            for caller in callers
            if (
                caller.iam_role_arn
                if uses_iam
                else caller.token_sha256 or caller.oidc_subject or caller.oidc_claims
            )
        ]
        if usable or (self._catalogue.identity.oidc and not uses_iam):
            return ok("callers", f"{len(usable)} of the {len(callers)} listed can sign in.")
        needed = "`iam_role_arn`" if uses_iam else "`token_sha256`"
        advice = f"Add a caller with {needed}, as CallerAuth requires, and run `intentmesh apply`."
        return problem("callers", f"No one can sign in. {advice}")

    def _model(self) -> Iterator[Finding]:
        matching = self._catalogue.matching
        if not matching.uses_model:
            return
        encoder = matching.encoder
        if encoder.type == "onnx" and not self._parameters["SemanticLayerArn"]:
            yield problem("model", "matching.semantic is on. Set the SemanticLayerArn parameter.")
        if encoder.type == "bedrock" and not any(":bedrock:" in arn for arn in self._peer_arns):
            yield problem("model", "The mesh may not invoke it. Add its ARN to PeerArns.")
        yield from self._secret("model", encoder)

    def _peer(self, peer: Peer) -> Iterator[Finding]:
        subject = f"peer {peer.id}"
        if self._on_lambda:
            yield from peer_on_lambda(peer)
        for secret in secrets_of(peer):
            yield from self._secret_name(subject, secret)
        arn = self._arn_of(peer)
        if arn and not any(fnmatchcase(arn, pattern) for pattern in self._peer_arns):
            yield problem(subject, f"The mesh may not invoke it. Add {arn} to PeerArns.")

    def _secret(self, subject: str, secret: SecretRef) -> Iterator[Finding]:
        if self._on_lambda:
            yield from secret_on_lambda(subject, secret)
        yield from self._secret_name(subject, secret)

    def _secret_name(self, subject: str, secret: SecretRef) -> Iterator[Finding]:
        prefix = self._parameters["SecretPrefix"]
        if name := secret.token_secret or secret.token_parameter:
            plain = re.sub(r"^arn:.*?:(secret:|parameter/)|^/", "", name)
            if not plain.startswith(prefix):
                advice = f"Give it a name that starts with {prefix!r}, the stack's SecretPrefix."
                yield problem(subject, f"The mesh may not read {secret.shown_name}. {advice}")

    def _arn_of(self, peer: Peer) -> str | None:
        """What IAM checks when the mesh calls this peer, where its address shows that."""
        if peer.protocol_spec.invokes_function:
            where = f"{peer.auth.region or self._region}:{self._account}"
            by_name = f"arn:{self._partition}:lambda:{where}:function:{peer.url}"
            return peer.url if peer.url.startswith("arn:") else by_name
        if peer.auth.type != "sigv4":
            return None
        parts = urlsplit(peer.url)
        if runtime := _AGENTCORE_PATH.match(unquote(parts.path)):
            return runtime[1]
        if api := _GATEWAY_HOST.fullmatch(parts.hostname or ""):
            # The address does not name the API's account, so take it from an entry for that API.
            listed = (arn.split(":")[4] for arn in self._peer_arns if f":{api[1]}/" in arn)
            stage, _, path = parts.path.strip("/").partition("/")
            where = f"{api[2]}:{next(listed, self._account)}"
            return f"arn:{self._partition}:execute-api:{where}:{api[1]}/{stage}/POST/{path}"
        return None

    def _resource(self, logical_id: str) -> str:
        found = clients.client("cloudformation").describe_stack_resource(
            StackName=self._stack["StackName"], LogicalResourceId=logical_id
        )
        return str(found["StackResourceDetail"]["PhysicalResourceId"])


def _if_permitted(subject: str, check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except (BotoCoreError, ClientError) as error:
        call = getattr(error, "operation_name", "A call to AWS")
        cause = f"{call} failed with {clients.error_code(error)}"
        return warning(subject, f"It was not checked: {cause}. Check your own AWS permissions.")
