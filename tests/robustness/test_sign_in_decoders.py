"""Spoilt key sets, JWTs and OAuth replies admit nobody new, and are never a fault of the mesh."""

import json
from base64 import urlsafe_b64encode

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, note, settings
from hypothesis import strategies as st

from tests.robustness.fenced import SCALE
from tests.robustness.spoiling import spoilers
from tests.support.meshes import as_caller, peer

OPERATOR = as_caller("operator")
KEYS = {
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "RS256": rsa.generate_private_key(65537, 2048),
}
KEY_SET = {
    "keys": [
        jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True)
        | {"kid": name, "alg": name, "use": "sig", "key_ops": ["verify"]}
        for name, key in KEYS.items()
    ]
}
GRANT = {"access_token": "a-made-up-token", "token_type": "Bearer", "expires_in": 0, "error": "no"}


@pytest.fixture(scope="module")
def served(rig):
    """What the peer answers at a path, as a status and a body."""
    replies, url = {}, rig.peer.url

    def behaviour(seen):
        status, body = replies.get(seen.path, (0, b""))
        if not status:
            return rig.reply(seen) if seen.raw or "envelope" not in seen.path else {}
        return web.Response(status=status, body=body, content_type="application/json")

    rig.peer.behaviour = behaviour
    auth = {"type": "oauth2", "client_id": "m", "token_env": "MADE_UP", "token_url": f"{url}token"}
    rule = {"id": "staff", "oidc_claims": {"groups": "staff", "scope": "mesh"}}
    rig.run(
        rig.add(
            peer("oauth", f"{url}envelope", auth=auth),
            identity={"oidc": {"issuer": url, "audience": "mesh", "jwks_url": f"{url}keys"}},
            callers=[*rig.config["callers"], rule],
        )
    )
    return replies


def signed(algorithm, header, claims):
    parts = b".".join(urlsafe_b64encode(part).rstrip(b"=") for part in (header, claims))
    signature = jwt.get_algorithm_by_name(algorithm).sign(parts, KEYS[algorithm])
    return b"%b.%b" % (parts, urlsafe_b64encode(signature).rstrip(b"="))


@settings(max_examples=100 * SCALE)
@given(st.sampled_from(["keys", "header", "claims", None]), st.sampled_from(list(KEYS)), spoilers())
def test_a_spoilt_key_set_or_token_is_never_a_fault(rig, served, spoilt, algorithm, spoil):
    claims = {"iss": rig.peer.url, "aud": ["mesh"], "sub": "ada", "exp": 4e9, "nbf": 1}
    documents = {
        "keys": KEY_SET,
        "header": {"alg": algorithm, "kid": algorithm, "typ": "JWT"},
        "claims": claims | {"groups": ["staff"], "scope": "a mesh"},
    }
    raw = {n: spoil(d) if n == spoilt else json.dumps(d).encode() for n, d in documents.items()}
    note(raw.get(spoilt))
    served["/keys"] = 200, raw["keys"]
    vars(rig.mesh).pop("oidc", None)  # so that it reads the keys again
    headers = {"Authorization": b"Bearer " + signed(algorithm, raw["header"], raw["claims"])}
    body = {"intent": "work", "recipient": "envelope"}
    reply = rig.client.post("/v1/delegate", json=body, headers=headers)
    assert rig.take_faults() == []
    assert reply.status_code in ((200, 401, 403, 503) if spoilt else (200,)), reply.text
    if reply.status_code == 200:
        taken = json.loads(raw["claims"])
        assert taken["iss"] == rig.peer.url and "mesh" in taken["aud"] and taken["exp"] > 1e9
        assert "staff" in taken["groups"] and "mesh" in str(taken["scope"])


@settings(max_examples=15 * SCALE)
@given(spoilers())
def test_a_spoilt_description_of_the_issuer_is_never_a_fault(rig, served, spoil):
    served["/keys"] = 200, json.dumps(KEY_SET).encode()
    served["/.well-known/openid-configuration"] = 200, spoil({"issuer": rig.peer.url})
    served["/token"] = 200, json.dumps(GRANT).encode()
    served["/openai/models"] = 200, spoil({"data": [{"id": "small"}]})
    note(served)
    reply = rig.client.post("/v1/diagnosis", headers=OPERATOR)
    assert rig.take_faults() == []
    assert reply.json()["findings"][0]["subject"] == "issuer"


@settings(max_examples=50 * SCALE)
@given(st.sampled_from([200, 200, 200, 400, 302]), spoilers())
def test_a_spoilt_token_reply_is_used_or_sends_nothing(rig, served, status, spoil):
    served["/token"] = status, spoil(GRANT)
    note(served["/token"])
    vars(rig.mesh.transports.peer_http.credentials).pop("_oauth", None)  # so that it asks again
    body = {"intent": "work", "recipient": "oauth"}
    reply = rig.client.post("/v1/delegate", json=body, headers=OPERATOR)
    assert rig.take_faults() == []
    assert "a-made-up" not in reply.text
    if reply.json()["status"] == "ok":
        token = json.loads(served["/token"][1])["access_token"].strip()
        assert rig.peer.calls[-1].headers["Authorization"] == f"Bearer {token}"
    else:
        assert rig.peer.calls[-1].path == "/token"
