"""A peer that is a Lambda function: the envelope is its event, and it returns an envelope reply.

`url` is the function's name or ARN. The delegation headers are in `context.client_context.custom`.
"""

import asyncio
import base64
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    NoCredentialsError,
    ParamValidationError,
    ReadTimeoutError,
)
from pydantic_core import to_json

from intentmesh.aws import calls, clients
from intentmesh.net.exchange import HttpFailure
from intentmesh.ports.transport import Call, Reply, Transport
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import read_reply_json, scrub
from intentmesh_core.catalogue.catalogue import Peer
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import RawJson, write_json
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.outcomes import Outcome
from intentmesh_core.model.payloads.exact_text import exact_text, with_exact

CONTEXT_BYTES = 3583  # Lambda's limit, after base64
# Lambda answers 502 with these when it could not set the function up, so no code ran.
_NOT_STARTED = ("EC2", "EFS", "ENI", "Invalid", "KMS", "ResourceNotReady", "SubnetIP")


class LambdaTransport(Transport):
    def __init__(self, _peer_http: PeerHttp) -> None:
        # Invoke on threads of its own, so that slow functions cannot use up the store's threads.
        self._threads = ThreadPoolExecutor(256, thread_name_prefix="lambda-peer")

    async def send(self, call: Call) -> Reply:
        loop = asyncio.get_running_loop()
        client = None
        try:
            async with asyncio.timeout(call.timeout_s):
                client = await clients.in_thread(lambda: _client(call.peer, call.timeout_s))
                failed, payload = await loop.run_in_executor(self._threads, _invoke, client, call)
        except (TimeoutError, BotoCoreError, ClientError) as error:
            outcome = "unsendable" if client is None else _outcome(error)
            cause = clients.error_code(error)
            return Reply(outcome, message=f"Invoking the function failed: {cause}.")
        return _read(payload, failed, (call.envelope.auth.token or "",))

    async def dry_run(self, peer: Peer) -> None:
        try:
            await clients.in_thread(
                lambda: _client(peer, 0).invoke(FunctionName=peer.url, InvocationType="DryRun")
            )
        except (BotoCoreError, ClientError) as error:
            cause = f"The function cannot be invoked: {clients.error_code(error)}."
            advice = "Check its name and region, and that it is in the stack's PeerArns."
            raise invalid("not_invocable", f"{cause} {advice}") from None

    async def close(self) -> None:
        self._threads.shutdown(wait=False)


def _client(peer: Peer, timeout_s: float) -> Any:
    arn = peer.url.split(":")
    region = arn[3] if arn[0] == "arn" and len(arn) > 3 else peer.auth.region
    # Time the socket out soon after the attempt ends, because a thread cannot be cancelled. Each
    # timeout needs its own client, so round it up to a power of four to keep the clients few.
    read_timeout_s = 4 ** math.ceil(math.log(min(max(timeout_s, 16), 1024), 4))
    return clients.client("lambda", read_timeout_s=read_timeout_s, region=region)


def _event(envelope: Envelope) -> bytes:
    # Only the mesh may set `payload_json`, or a caller could pass a payload that was not checked.
    if text := exact_text(envelope.payload_to_write):
        twice = {"payload": RawJson(text.encode()), "payload_json": text}
        return write_json(envelope.model_copy(update=twice))
    return write_json(envelope, exclude={"payload_json"})


def _invoke(client: Any, call: Call) -> tuple[bool, bytes]:
    context = base64.b64encode(to_json({"custom": dict(call.headers)})).decode()
    reply = client.invoke(
        FunctionName=call.peer.url,
        Payload=_event(call.envelope),
        **({"ClientContext": context} if len(context) <= CONTEXT_BYTES else {}),
    )
    return "FunctionError" in reply, reply["Payload"].read()


def _outcome(error: TimeoutError | BotoCoreError | ClientError) -> Outcome:
    if isinstance(error, TimeoutError | ReadTimeoutError):
        return "timeout"
    if isinstance(error, NoCredentialsError | ParamValidationError):
        return "unsendable"
    if isinstance(error, BotoCoreError):
        return "refused" if calls.never_arrived(error) else "lost"
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    if status < 500:
        by_status: dict[int, Outcome] = {413: "unsendable", 429: "busy"}
        return by_status.get(status, "refused")
    return "refused" if clients.error_code(error).startswith(_NOT_STARTED) else "lost"


def _read(payload: bytes, failed: bool, credentials: tuple[str, ...]) -> Reply:
    if failed:  # Lambda reports an exception, a crash or a timeout with status 200
        cause = "no message"
        with suppress(MeshError, AttributeError):
            error = read_json(payload)
            cause = f"{error.get('errorType', 'Error')}: {error.get('errorMessage', cause)}"
        outcome: Outcome = "too_large" if cause.startswith("Function.ResponseSize") else "failed"
        return Reply(outcome, message=scrub(f"The function failed with {cause}", credentials))
    if len(payload) > limits.REPLY_BYTES:
        limit = limits.REPLY_BYTES // limits.MIB
        return Reply("too_large", message=f"The reply is over the limit of {limit} MiB.")
    try:
        reply = with_exact(read_reply_json(payload, unparsed=["result"]), "result")
        return read_envelope_reply(reply, credentials)
    except MeshError as error:
        return Reply("malformed", message=error.message)
    except HttpFailure as failure:
        return Reply(failure.outcome, message=failure.message)
