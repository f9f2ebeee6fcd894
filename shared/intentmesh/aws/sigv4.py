"""Signature Version 4, for HTTP peers behind IAM: API Gateway, function URLs and the like."""

import hashlib
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError

from intentmesh.aws import clients
from intentmesh.ports.runtime import SecretMissing
from intentmesh_core.catalogue.config import PeerAuth

_REGION_IN_HOST = re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:amazonaws\.com(?:\.cn)?|on\.aws)$")


async def sign(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, auth: PeerAuth
) -> dict[str, str]:
    """The headers to add to the request, or `SecretMissing`."""
    try:
        credentials = await clients.in_thread(clients.credentials)
    except (BotoCoreError, ClientError) as error:
        raise SecretMissing(
            f"The mesh's AWS credentials could not be read ({clients.error_code(error)})."
        ) from error
    if credentials is None:
        raise SecretMissing("The mesh has no AWS credentials. Give it a role or a profile.")
    in_host = _REGION_IN_HOST.search(urlsplit(url).hostname or "")
    region = auth.region or (in_host[1] if in_host else clients.session().region_name)
    if not region:
        raise SecretMissing("No region is known to sign for. Set the peer's auth.region.")
    request = AWSRequest(method, url, dict(headers), body or b"")
    request.headers["X-Amz-Content-SHA256"] = hashlib.sha256(body or b"").hexdigest()
    SigV4Auth(credentials, auth.service, region).add_auth(request)
    return {name: value for name, value in request.headers.items() if name not in headers}
