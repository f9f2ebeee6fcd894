import asyncio
import json

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from intentmesh.components.auth import oidc
from intentmesh.ports.runtime import Clock
from intentmesh_core.catalogue.config import Oidc
from intentmesh_core.model.errors import MeshError
from tests.net.wire import reply
from tests.support.meshes import peer

NOW = 1_900_000_000
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


class SetClock(Clock):
    time = NOW

    def now(self):
        return self.time


def published(*algorithms):
    keys = [
        jwt.get_algorithm_by_name(name).to_jwk(KEYS[name].public_key(), as_dict=True)
        | {"kid": name}
        for name in algorithms
    ]
    return reply({"keys": [{"kty": "RSA", "kid": "broken"}, "junk", *keys]})


def signed(algorithm="ES256", key=None, kid=None, **changes):
    claims = {"iss": "https://issuer.example", "aud": "mesh", "sub": "planner", "exp": NOW + 10**5}
    body = json.dumps({k: v for k, v in (claims | changes).items() if v is not None}).encode()
    key = KEYS.get(algorithm) if key is None else key
    return jwt.api_jws.encode(body, key, algorithm, {"kid": kid or algorithm})


@pytest.fixture
def clock():
    return SetClock()


@pytest.fixture
def subject(http, server, clock):
    server.answer = published(*KEYS)
    settings = Oidc(issuer="https://issuer.example", audience="mesh", jwks_url=server.url)
    verifier = oidc.OidcVerifier(http, clock)

    async def subject(token):
        return (await verifier.claims(token, settings, ["mesh"]))["sub"]

    return subject


async def status(verdict):
    with pytest.raises(MeshError) as caught:
        await verdict
    return caught.value.http


async def test_valid_tokens_share_one_fetch_of_the_keys(subject, server):
    tokens = [*map(signed, KEYS), signed(aud=["other", "mesh"])]
    tokens.append(signed("PS256", KEYS["RS256"], "RS256"))
    assert set(await asyncio.gather(*map(subject, tokens))) == {"planner"}
    assert len(server.seen) == 1


BAD_TOKENS = {
    "another issuer": signed(iss="https://issuer"),
    "another audience": signed(aud="other"),
    "no audience": signed(aud=None),
    "expired": signed(exp=NOW),
    "no expiry": signed(exp=None),
    "expiry in words": signed(exp="never"),
    "not yet valid": signed(nbf=NOW + 600),
    "no subject": signed(sub=None),
    "subject not text": signed(sub=["planner"]),
    "another key": signed(key=ec.generate_private_key(ec.SECP256R1())),
    "unsigned": signed("none", kid="ES256"),
    "symmetric": signed("HS256", "k" * 32, "RS256"),
    "not a JWT": "a.b.c",
    "not ASCII": "é.é.é",
}


@pytest.mark.parametrize("fault", BAD_TOKENS)
async def test_a_bad_token_is_unauthenticated(subject, fault):
    assert await status(subject(BAD_TOKENS[fault])) == 401


@pytest.mark.parametrize(
    ("fields", "named", "is_valid"),
    [
        ({"key_ops": ["verify"]}, "EdDSA", True),
        ({"key_ops": ["encrypt"]}, "EdDSA", False),
        ({"key_ops": "verify"}, "EdDSA", False),
        ({"use": "enc"}, "EdDSA", False),
        ({}, "Ed25519", True),
        ({"alg": "EdDSA"}, "Ed25519", True),
        ({"alg": "Ed25519"}, "EdDSA", True),
        ({"alg": "Ed448"}, "EdDSA", False),
        ({}, "Ed448", False),
    ],
)
async def test_a_key_verifies_only_as_its_entry_allows(subject, server, fields, named, is_valid):
    algorithm, signer = jwt.get_algorithm_by_name("EdDSA"), jwt.PyJWS(algorithms=[])
    signer.register_algorithm(named, algorithm)
    token = signer.encode(
        jwt.api_jws.decode(signed(), options={"verify_signature": False}), KEYS["EdDSA"], named
    )
    server.answer = reply(
        {"keys": [algorithm.to_jwk(KEYS["EdDSA"].public_key(), as_dict=True) | fields]}
    )
    if is_valid:
        assert await subject(token) == "planner"
    else:
        assert await status(subject(token)) == 401


async def test_a_new_key_works_at_once_and_a_withdrawn_one_soon_stops(subject, server, clock):
    server.answer = published("ES256")
    await subject(signed("ES256"))
    server.answer = published("ES256", "EdDSA")
    assert await subject(signed("EdDSA")) == "planner"
    server.answer = published("EdDSA")
    clock.time += oidc.KEYS_FRESH_S
    assert await status(subject(signed("ES256"))) == 401


async def test_unknown_key_ids_cannot_flood_the_issuer(subject, server):
    for n in range(20):
        assert await status(subject(signed(kid=f"guess-{n}"))) == 401
    assert len(server.seen) == 1


async def test_known_keys_outlast_an_outage_for_a_while(subject, server, clock):
    await subject(signed())
    server.answer = reply(status=500)
    clock.time += oidc.KEYS_FRESH_S
    assert [await subject(signed()) for _ in range(3)] == ["planner"] * 3
    assert len(server.seen) == 2
    clock.time += oidc.KEYS_STALE_S
    assert await status(subject(signed())) == 503


async def test_a_jwt_acts_as_the_caller_with_its_subject(start_mesh, start_peer, server):
    server.answer, worker = published("ES256"), await start_peer()
    settings = {"issuer": "https://issuer.example", "audience": "mesh", "jwks_url": server.url}
    mesh = await start_mesh(
        peers=[peer("worker", worker)],
        callers=[{"id": "by-jwt", "oidc_subject": "planner"}],
        identity={"oidc": settings},
    )
    for name, expected in (("planner", 200), ("stranger", 401)):
        headers = {"Authorization": f"Bearer {signed(sub=name, exp=2**40)}"}
        assert (await mesh.delegate(headers=headers)).status_code == expected
    assert [seen.json["sender"] for seen in worker.calls] == ["by-jwt"]
