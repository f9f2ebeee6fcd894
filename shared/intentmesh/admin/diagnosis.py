"""Checks the config, the issuer, and each peer's address, credential and card.

No skill is run.
"""

import asyncio
from contextlib import suppress

from pydantic import BaseModel, ConfigDict, Field

from intentmesh.admin.overview.inbox import unknown_outcomes
from intentmesh.mesh import Mesh
from intentmesh.net.client import HttpFailure
from intentmesh_core.catalogue.cards import has_card
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Oidc
from intentmesh_core.model.addresses import address_under, is_listed
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.findings import Finding, ok, problem, warning
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.validation import nearest
from intentmesh_core.model.values import TRUST_SCORE
from intentmesh_core.text.chat import objects_in

PAGE = 25  # peers that are checked at once; one page fits in a gateway's time limit
TIMEOUT_S = 15.0
PROBE_PATH = "/healthz/nonce"  # the mesh acts as the probe's peer here


class DiagnosisQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    after: str = Field(default="", description="The `next` of the page before.")


class Diagnosis(BaseModel, defer_build=True):
    findings: list[Finding]
    next: str | None


async def check_peers(mesh: Mesh, after: str = "") -> Diagnosis:
    """One finding for each of the next peers, in order of id, after those for the mesh itself."""
    catalogue = (await mesh.registry.latest()).catalogue
    peers = sorted(
        (peer for peer in catalogue.peers if peer.id > after and peer.trust != "denied"),
        key=lambda peer: peer.id,
    )
    checks = [_check(mesh, catalogue, peer) for peer in peers[:PAGE]]
    if catalogue.identity.oidc and not after:
        checks.insert(0, _check_issuer(mesh, catalogue.identity.oidc))
    findings = [*([] if after else await _check_mesh(mesh)), *await asyncio.gather(*checks)]
    return Diagnosis(findings=findings, next=peers[PAGE - 1].id if len(peers) > PAGE else None)


async def _check_mesh(mesh: Mesh) -> list[Finding]:
    """What an operator has to act on, though calls still succeed."""
    findings = []
    if cause := mesh.config_refusal:
        message = f"The last edit was refused, so the config before it is still in force. {cause}"
        findings.append(problem("config", message))
    if await unknown_outcomes(mesh):
        message = "Some are unknown, and wait to be settled. `intentmesh inbox` lists them."
        findings.append(warning("outcomes", message))
    return findings


async def _check_issuer(mesh: Mesh, oidc: Oidc) -> Finding:
    try:
        if not await mesh.oidc.has_keys(oidc):
            return problem("issuer", "The key set at identity.oidc.jwks_url has no signing key.")
    except MeshError as error:
        return problem("issuer", error.message)
    # On another origin than its keys, the issuer may be only a name, or out of the mesh's reach.
    if is_listed(oidc.issuer, [oidc.jwks_url]):
        url = address_under(oidc.issuer, ".well-known/openid-configuration")
        with suppress(HttpFailure, MeshError):  # the mesh itself does not need this document
            reply = await mesh.http.request(
                "GET", url, headers={}, body=None, timeout_s=TIMEOUT_S / 2, guard=None
            )
            match read_json(reply.body):
                case {"issuer": str(name)} if name != oidc.issuer:
                    advice = "Set identity.oidc.issuer to exactly that, or its tokens are refused."
                    return problem("issuer", f"It calls itself {name[:200]!r}. {advice}")
    return ok("issuer", "Its keys can be read.")


async def _check(mesh: Mesh, catalogue: Catalogue, peer: Peer) -> Finding:
    subject = f"peer {peer.id}"
    if peer.url.endswith(PROBE_PATH):
        advice = f"Unless one is running, run `intentmesh peers remove {peer.id}`."
        return warning(subject, f"`doctor --probe` added it. {advice}")
    try:
        async with asyncio.timeout(TIMEOUT_S):
            found = await _reach(mesh, catalogue, peer, subject)
    except (MeshError, HttpFailure) as error:
        return problem(subject, error.message)
    except TimeoutError:
        return problem(subject, f"It did not answer within {TIMEOUT_S:.0f} s. Check its address.")
    if found.level != "ok":
        return found
    if TRUST_SCORE[peer.trust] < TRUST_SCORE[catalogue.policy.min_trust]:
        advice = f"Run `intentmesh peers approve {peer.id}`."
        return warning(subject, f"It is {peer.trust}, so it gets no work. {advice}")
    if peer.drained:
        return warning(subject, f"It is drained. Run `intentmesh peers resume {peer.id}`.")
    if not peer.skills:
        return warning(subject, "It has no skills, so it gets no work. Add some.")
    return found


async def _reach(mesh: Mesh, catalogue: Catalogue, peer: Peer, subject: str) -> Finding:
    if has_card(peer) or peer.command or peer.url_from:
        await mesh.transports.discover(peer, catalogue)
        return ok(subject, "It answers, and its skills can be read.")
    if peer.protocol_spec.invokes_function:
        await mesh.transports.get(peer.protocol).dry_run(peer)
        return ok(subject, "The function exists, and the mesh may invoke it.")
    # Either request reaches the server and its authentication, and runs nothing.
    is_model = peer.protocol_spec.speaks_chat
    method, url = ("GET", address_under(peer.url, "models")) if is_model else ("OPTIONS", peer.url)
    response = await mesh.transports.peer_http.request(peer, catalogue, method, url)
    status = response.status
    if status == 401 and peer.auth.type != "forward":
        cause = "wants a credential" if peer.auth.type == "none" else "refuses the credential"
        return problem(subject, f"It {cause} (HTTP 401). Check the peer's `auth`.")
    if 300 <= status < 400:
        return problem(subject, f"It redirects (HTTP {status}). Give the peer's final address.")
    if status in (502, 503, 504):
        return problem(subject, f"Its server answers HTTP {status}. Check that the agent is up.")
    if status in (403, 500):  # some servers give these to any method that they do not know
        advice = "the peer's `auth`" if status == 403 else "the agent's log"
        return warning(subject, f"Its server answers HTTP {status} to {method}. Check {advice}.")
    if status == 404:
        return warning(subject, f"Its server answers HTTP 404 to {method}. Check the url's path.")
    if is_model and (listed := objects_in(response.json_object().get("data"))):
        names = [str(model.get("id")) for model in listed]
        if peer.model in names:
            return ok(subject, "It answers, and lists the model.")
        advice = f"The nearest is {response.scrub(nearest(peer.model or '', names, 0) or '')!r}."
        return warning(subject, f"It does not list the model {peer.model!r}. {advice}")
    return ok(subject, "Its address answers.")
