"""The settings of a peer that work under `serve` and not in a Lambda function."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from intentmesh_core.catalogue.commands import NOT_ON_LAMBDA
from intentmesh_core.catalogue.config import PeerSpec, SecretRef
from intentmesh_core.model.addresses import can_be_public
from intentmesh_core.model.findings import Finding, problem, warning


def peer_on_lambda(peer: PeerSpec) -> Iterator[Finding]:
    subject = f"peer {peer.id}"
    if peer.command:
        advice = "Or run `serve --stack`, and set JobsRunOn to containers."
        yield problem(subject, f"A function cannot start its `command`. {NOT_ON_LAMBDA} {advice}")
    host = urlsplit(peer.url).hostname
    if host and not can_be_public(host):
        yield warning(subject, "Its address is private, and the functions are in no VPC.")
    for secret in secrets_of(peer):
        yield from secret_on_lambda(subject, secret)
    if peer.ca_file:
        yield problem(subject, "A function has no such `ca_file`. Use `ca_pem`.")


def secret_on_lambda(subject: str, secret: SecretRef) -> Iterator[Finding]:
    if secret.token_env or secret.token_file:
        advice = "Use `token_secret` or `token_parameter`."
        yield problem(subject, f"A function cannot read its `{secret.places[0]}`. {advice}")


def secrets_of(peer: PeerSpec) -> list[SecretRef]:
    return [ref for ref in (peer.auth, *peer.headers_from.values(), peer.url_from) if ref]
