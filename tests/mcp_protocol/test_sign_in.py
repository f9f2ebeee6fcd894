"""From a 401 to a tool call, against an authorisation server made of the official SDK's routes."""

import secrets
import time

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AuthorizationCode, construct_redirect_uri
from mcp.server.auth.routes import create_auth_routes
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from pydantic import AnyHttpUrl, TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from intentmesh.hosts.serve.server import bound, listening
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.model.config_values import AgentId
from intentmesh_core.model.digests import token_digest
from intentmesh_core.policy.sign_in import user_id
from tests.mcp_protocol.callers import MODES, rpc
from tests.support.meshes import as_caller, caller, peer, run_jobs

METADATA = "/.well-known/oauth-protected-resource"
STAFF = {"id": "staff", "oidc_claims": {"groups": "staff"}}


class Issuer:
    """Ada signs in at once. A token's audience is the resource that the client asked for."""

    def __init__(self, url):
        self.url, self.key = f"{url}/", ec.generate_private_key(ec.SECP256R1())
        self.clients, self.codes = {}, {}

    def app(self):
        published = jwt.get_algorithm_by_name("ES256").to_jwk(self.key.public_key(), as_dict=True)
        options = ClientRegistrationOptions(enabled=True, valid_scopes=["mesh"])
        routes = create_auth_routes(self, AnyHttpUrl(self.url), None, options)
        return Starlette(routes=[*routes, Route("/keys", JSONResponse({"keys": [published]}))])

    def settings(self, **more):
        return {"issuer": self.url, "audience": "mesh", "jwks_url": f"{self.url}keys", **more}

    def token(self, sub, aud="mesh", **claims):
        usual = {"iss": self.url, "sub": sub, "aud": aud, "exp": time.time() + 10**6}
        return jwt.encode(usual | claims, self.key, "ES256")

    def headers(self, sub, **claims):
        return {"Authorization": f"Bearer {self.token(sub, **claims)}"}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **vars(params)
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, granted):
        scope = " ".join(granted.scopes)
        return OAuthToken(
            access_token=self.token("ada", granted.resource, scope=scope), scope=scope
        )


@pytest.fixture
async def issuer(cleanup):
    sock = bound()
    issuer = Issuer(f"http://127.0.0.1:{sock.getsockname()[1]}")
    await cleanup.enter_async_context(listening(issuer.app(), sock))
    return issuer


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


@pytest.fixture
async def mesh(start_mesh):
    return await start_mesh()


@pytest.fixture
def configure(mesh, issuer, worker):
    async def apply(*callers, public_url=None, **oidc):
        config = {
            "peers": [peer("a", worker, cost_usd=1)],
            "callers": callers,
            "identity": {"oidc": issuer.settings(**oidc), "public_url": public_url},
        }
        await mesh.mesh.registry.apply(MeshFile.model_validate(config), actor="test")

    return apply


@MODES
@pytest.mark.parametrize(
    ("named_by", "gets_challenge"),
    [("public_url", True), ("audience", True), ("public_url", False)],
)
async def test_the_official_client_signs_in_and_calls_a_tool(
    mesh, configure, worker, cleanup, mode, named_by, gets_challenge
):
    await configure({"id": "users", "oidc_claims": {"scope": "mesh"}}, **{named_by: mesh.url})

    def new_http(**options):
        return httpx2.AsyncClient(trust_env=False, verify=False, timeout=60, **options)

    browser = await cleanup.enter_async_context(new_http(follow_redirects=True))

    async def open_url(url):
        mesh.mesh.background.spawn(browser.get(url))

    async def drop_challenge(response):  # as API Gateway does, by renaming it
        response.headers.pop("WWW-Authenticate", None)

    hooks = {"response": [] if gets_challenge else [drop_challenge]}
    auth = BrowserAuth("test", open_url=open_url, http_client_factory=new_http)
    async with (
        new_http(auth=auth, event_hooks=hooks) as http,
        Client(
            streamable_http_client(f"{mesh.url}/mcp/tools", http_client=http), mode=mode
        ) as client,
    ):
        result = await client.call_tool("work", {"n": 1})
    assert result.structured_content == {"n": 1}
    assert worker.calls[0].json["sender"] == "oidc:ada"


async def test_a_challenge_leads_to_the_metadata_of_its_own_path(mesh, configure, issuer):
    assert (await mesh.get(METADATA)).status_code == 404
    await configure(STAFF, scopes=["openid", "groups"])
    for path, resource in [("/mcp", "/mcp"), ("/mcp/tools/", "/mcp/tools"), ("/v1/delegate", "")]:
        challenge = (await mesh.post(path, json=rpc("ping"))).headers["WWW-Authenticate"]
        url = mesh.url + METADATA + resource
        assert challenge == f'Bearer resource_metadata="{url}", scope="openid groups"'
        metadata = (await mesh.get(url, headers={"Authorization": "Bearer stale"})).json()
        assert metadata["resource"] == mesh.url + resource
        assert metadata["authorization_servers"] == [issuer.url]
    expired = await mesh.delegate(headers=issuer.headers("ada", exp=1))
    assert expired.headers["WWW-Authenticate"].startswith('Bearer error="invalid_token", resource_')
    odd = await mesh.delegate(headers={"Host": 'a", scope="admin'})
    assert odd.headers["WWW-Authenticate"].count('"') == 4


async def test_a_token_for_another_server_is_refused_whatever_the_host_header(
    mesh, configure, issuer
):
    await configure(STAFF)
    headers = issuer.headers("ada", aud="http://other.example/mcp", groups=["staff"])
    assert (await mesh.delegate(headers=headers | {"Host": "other.example"})).status_code == 401


@pytest.mark.parametrize(
    ("rule", "claims", "is_admitted"),
    [
        ({"groups": "staff"}, {"groups": ["x", "staff"]}, True),
        ({"groups": "staff"}, {"groups": "former staff"}, False),
        ({"groups": "staff"}, {"groups": {"staff": False}}, False),
        ({"groups": "none"}, {}, False),
        ({"scope": "mesh"}, {"scp": "openid mesh"}, True),
        ({"scope": "mesh"}, {"scope": "mesh.read"}, False),
        ({"scope": "a b"}, {"scope": ["b", "a"]}, True),
        ({"realm_access.roles": "x"}, {"realm_access": {"roles": ["x"]}}, True),
        ({"https://a.example/team": "7"}, {"https://a.example/team": 7}, True),
        ({"hd": "a.example", "verified": "true"}, {"hd": "a.example", "verified": True}, True),
        ({"hd": "a.example", "verified": "true"}, {"hd": "a.example", "verified": False}, False),
    ],
)
async def test_a_rule_admits_a_token_that_has_all_of_its_claims(
    mesh, configure, issuer, rule, claims, is_admitted
):
    await configure({"id": "users", "oidc_claims": rule})
    reply = await mesh.delegate(headers=issuer.headers("ada", **claims))
    assert reply.status_code == (200 if is_admitted else 403)
    wants_scope = "scope" in rule and not is_admitted
    assert ("insufficient_scope" in reply.headers.get("WWW-Authenticate", "")) == wants_scope


async def test_each_user_has_their_own_keys_history_and_limits(mesh, configure, issuer, worker):
    await configure(STAFF | {"budget_usd_per_day": 1})
    ada, bob = (issuer.headers(name, groups=["staff"]) for name in ("ada", "bob"))
    await mesh.delegate(headers=ada, idempotency_key="k", request_id="adas", payload="Ada's")
    assert (await mesh.delegate(headers=bob, idempotency_key="k", payload=2)).json()["result"] == 2
    assert (await mesh.get("/v1/delegations/adas", headers=bob)).status_code == 404
    assert (await mesh.delegate(headers=bob, sender="oidc:ada")).status_code == 403
    assert (await mesh.delegate(headers=ada)).status_code == 402
    assert len(worker.calls) == 2


async def test_a_user_keeps_their_keys_under_another_rule(mesh, configure, issuer):
    await configure({"id": "leads", "oidc_claims": {"groups": "leads"}, "role": "operator"}, STAFF)
    before, after = (issuer.headers("ada", groups=g) for g in (["staff"], ["staff", "leads"]))
    await mesh.delegate(headers=before, idempotency_key="k")
    assert (await mesh.delegate(headers=after, idempotency_key="k")).json()["replayed"]
    codes = [(await mesh.get("/v1/audit", headers=each)).status_code for each in (before, after)]
    assert codes == [403, 200]


async def test_a_listed_caller_comes_before_any_rule_and_keeps_its_id(mesh, configure, issuer):
    await configure(STAFF, {"id": "ada", "oidc_subject": "ada", "allow": []}, caller("oidc:bob"))
    for name, code in [("ada", "intent_not_allowed"), ("bob", "id_taken")]:
        reply = await mesh.delegate(headers=issuer.headers(name, groups=["staff"]))
        assert reply.json()["error"]["code"] == code


async def test_a_users_jobs_stay_under_the_rule(mesh, configure, issuer, worker, movable_clock):
    await configure(STAFF | {"budget_usd_per_day": 1})
    for name in ("ada", "ada", "bob"):
        await mesh.delegate(headers=issuer.headers(name, groups=["staff"]), respond_async=True)
        await run_jobs(mesh.mesh)
    await mesh.delegate(headers=issuer.headers("eve", groups=["staff"]), respond_async=True)
    await configure(caller("admin"))
    await run_jobs(mesh.mesh)
    assert [call.json["sender"] for call in worker.calls] == ["oidc:ada", "oidc:bob"]


def test_every_subject_gets_a_valid_id_of_its_own():
    subjects = ["a_b", "a|b", "a:b", "a b", "é", "\ud800", "x" * 300, "x" * 301]
    subjects.append(user_id("a|b").removeprefix("oidc:"))
    ids = {TypeAdapter(AgentId).validate_python(user_id(subject)) for subject in subjects}
    assert len(ids) == len(subjects)


async def test_a_caller_keeps_its_keys_while_its_token_is_rotated(mesh, configure):
    old, new = caller("ann")["token_sha256"], token_digest("new")
    renewed = {"Authorization": "Bearer new"}
    await configure(caller("ann", token_sha256=[old, new.upper()]))
    await mesh.delegate("ann", idempotency_key="k")
    assert (await mesh.delegate(headers=renewed, idempotency_key="k")).json()["replayed"]
    await configure(caller("ann", token_sha256=[new]))
    assert (await mesh.get("/v1/peers", headers=as_caller("ann"))).status_code == 401


@pytest.mark.parametrize(
    ("callers", "cause"),
    [
        ([caller("a"), {"id": "b", "token_sha256": [caller("a")["token_sha256"]]}], "used by 'a'"),
        ([{"id": "a", "token_sha256": []}], "or a list of them"),
        ([{"id": "a", "token_sha256": ["im_a-token"]}], "never the token itself"),
        ([{"id": "a", "oidc_claims": {}}], "at least 1"),
        ([{"id": "a", "oidc_claims": {"scope": " "}}], "blank"),
        ([caller("a", oidc_claims={"groups": "staff"})], "an entry of its own"),
    ],
)
def test_an_unclear_caller_is_refused(callers, cause):
    with pytest.raises(ValidationError, match=cause):
        MeshFile.model_validate({"callers": callers})


async def test_a_forwarded_token_counts_as_its_user_only_if_the_issuer_signed_it(
    mesh, configure, issuer, worker
):
    await configure(caller("app"))
    mesh.headers.update(as_caller("app"))

    async def replies_to(token):
        asked = {"intent": "work", "auth": {"token": token}}
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "go"}]}
        return [
            await mesh.delegate(request_id="r", **asked),
            await mesh.get("/v1/delegations/r", headers={"X-Forwarded-Token": token}),
            await mesh.route(follows="r", **asked),
            await mesh.post("/a2a", json=rpc("SendMessage", message=message, metadata=asked)),
        ]

    for token in issuer.token("ada", "shop"), issuer.token("ada", "bank", exp=1):
        assert [reply.status_code for reply in await replies_to(token)] == [200] * 4
    for reply in await replies_to(Issuer(issuer.url.rstrip("/")).token("ada")):  # another key
        assert (reply.status_code, "is not signed" in reply.text) == (403, True)
    assert len(worker.calls) == 2
