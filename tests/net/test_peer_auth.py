"""OAuth client credentials, tokens in files, forwarded tokens, and peers behind AWS."""

import asyncio
import json
from base64 import b64decode
from types import SimpleNamespace
from urllib.parse import unquote_plus

import pytest
from aiohttp import web
from oauthlib.oauth2 import BackendApplicationServer, RequestValidator

from tests.support.meshes import peer
from tests.support.peers import HANG, echo, status

SECRET = "s3cret with+odd:signs"


class OneClient(RequestValidator):
    """An OAuth server that knows the client `mesh`."""

    def __init__(self):
        self.issued = []

    def authenticate_client(self, request):
        pair = b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        request.client = SimpleNamespace(client_id="mesh")
        return [*map(unquote_plus, pair.split(":"))] == ["mesh", SECRET]

    def validate_grant_type(self, client_id, grant_type, *_):
        return grant_type == "client_credentials"

    def validate_scopes(self, client_id, scopes, *_):
        return scopes == ["read", "write"]

    def save_bearer_token(self, token, request):
        self.issued.append(token["access_token"])

    def answer(self, seen):
        server = BackendApplicationServer(self, token_expires_in=600)
        headers, body, code = server.create_token_response(
            "https://issuer.example/token", "POST", seen.raw.decode(), dict(seen.headers)
        )
        return web.Response(body=body, status=code, headers=headers)


@pytest.fixture
async def oauth(start_mesh, start_peer, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    server = OneClient()

    def guarded(seen):
        is_newest = seen.headers["Authorization"] == f"Bearer {server.issued[-1]}"
        return echo(seen) if is_newest else status(401)(seen)

    issuer, agent = await start_peer(server.answer), await start_peer(guarded)
    auth = {"type": "oauth2", "token_url": issuer.url, "client_id": "mesh", "scope": "read write"}
    mesh = await start_mesh(peers=[peer("a", agent, auth=auth | {"token_env": "CLIENT_SECRET"})])
    return SimpleNamespace(mesh=mesh, server=server, issuer=issuer, agent=agent)


async def test_one_token_serves_every_call_until_it_nears_its_end(oauth, movable_clock):
    replies = await asyncio.gather(*(oauth.mesh.delegate() for _ in range(8)))
    assert {reply.status_code for reply in replies} == {200}
    movable_clock.advance(400)
    assert (await oauth.mesh.delegate()).is_success and len(oauth.server.issued) == 1
    movable_clock.advance(150)
    assert (await oauth.mesh.delegate()).is_success and len(oauth.server.issued) == 2
    assert len(oauth.agent.calls) == 10


async def test_a_401_gets_a_new_token_once(oauth):
    await oauth.mesh.delegate()
    oauth.server.issued.append("revokes-the-first")
    assert (await oauth.mesh.delegate()).is_success and len(oauth.agent.calls) == 3

    oauth.agent.behaviour = lambda seen: status(401, " ".join(oauth.server.issued))(seen)
    refused = await oauth.mesh.delegate()
    assert refused.json()["status"] == "error" and len(oauth.agent.calls) == 5
    assert not any(token in refused.text for token in oauth.server.issued[-2:])


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        (status(500, SECRET), "HTTP 500"),
        (status(401, json.dumps({"error": "invalid_client", "hint": SECRET})), "invalid_client"),
        (status(200, "<html>"), "no `access_token`"),
        ({"access_token": "two\nlines"}, "no `access_token`"),
        (HANG, "No whole reply"),
    ],
)
async def test_a_broken_token_endpoint_is_named_and_the_peer_is_not_called(
    oauth, monkeypatch, behaviour, words
):
    if behaviour is HANG:
        monkeypatch.setattr("intentmesh.protocols.oauth.TIMEOUT_S", 0.2)
    oauth.issuer.behaviour = behaviour
    reply = await oauth.mesh.delegate(idempotency_key="k")
    message = reply.json()["error"]["message"]
    assert "`auth.token_url` gave no token" in message and "Nothing ran" in message
    assert words in message or behaviour is HANG
    assert oauth.agent.calls == []
    assert SECRET not in reply.text + str(oauth.mesh.mesh.telemetry.logs)


async def test_a_token_file_is_read_again_when_it_changes(start_mesh, start_peer, tmp_path):
    agent, path = await start_peer(), tmp_path / "token"
    auth = {"type": "bearer", "token_file": str(path)}
    mesh = await start_mesh(peers=[peer("a", agent, auth=auth)])
    assert "cannot be read" in (await mesh.delegate()).text
    for saved, token in [(b"first\n", "first"), (b"\xef\xbb\xbfother\r\n", "other")]:
        path.write_bytes(saved)
        await mesh.delegate()
        assert agent.calls[-1].headers["Authorization"] == f"Bearer {token}"
    for saved in (b"two\nlines", b"\x00\xff" * 16, b"x" * 20_000):
        path.write_bytes(saved)
        assert "must hold one token" in (await mesh.delegate()).text
    assert len(agent.calls) == 2


async def test_a_forward_peer_is_never_called_without_a_token(start_mesh, start_peer):
    agent = await start_peer()
    mesh = await start_mesh(peers=[peer("a", agent, auth={"type": "forward"})])
    for options in ({}, {"respond_async": True}):
        refused = await mesh.delegate(**options)
        assert (refused.status_code, refused.json()["error"]["code"]) == (403, "token_required")
    assert agent.calls == []
    assert (await mesh.delegate(auth={"token": "of-a-user"})).is_success


@pytest.mark.parametrize("place", ["token_env", "token_secret", "token_parameter"])
async def test_a_secret_pasted_in_place_of_its_name_is_refused_and_not_repeated(
    start_mesh, start_peer, place
):
    mesh, agent, pasted = await start_mesh(), await start_peer(), "sk_9fQ2xLw7Rt4Zp1Vb8NcK"
    entry = peer("a", agent, auth={"type": "bearer", place: pasted})
    for reply in (
        await mesh.put("/v1/peers/a", json=entry),
        await mesh.put("/v1/config", json={"peers": [entry]}),
    ):
        assert reply.status_code == 400 and "looks like a secret" in reply.text
        assert pasted not in reply.text
    named = peer("a", agent, auth={"type": "bearer", place: "AUTH0TOKEN_GPT4O"})
    assert (await mesh.put("/v1/peers/a", json=named)).is_success


@pytest.mark.parametrize(
    ("code", "error", "outcome", "fails_over"),
    [
        (403, "AccessDeniedException:http://internal.example/", "refused", True),
        (403, "", "error", False),
        (402, "ServiceQuotaExceededException", "busy", True),
        (409, "RetryableConflictException", "busy", True),
        (424, "RuntimeClientError", "failed", False),
    ],
)
async def test_an_error_of_aws_itself_is_told_from_the_peers_own(
    start_mesh, start_peer, code, error, outcome, fails_over
):
    first, second = await start_peer(status(code, x_amzn_ErrorType=error)), await start_peer()
    signed = peer("a", first, quality=1, auth={"type": "sigv4", "region": "us-east-1"})
    mesh = await start_mesh(
        peers=[signed, peer("b", second, quality=0.1)], router={"selection": "best"}
    )
    answer = (await mesh.delegate()).json()
    assert (answer["attempts"][0]["outcome"], bool(second.calls)) == (outcome, fails_over)


async def test_each_caller_keeps_one_signed_agentcore_session(start_mesh, start_peer):
    agent, name = await start_peer(), "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
    auth = {"type": "sigv4", "region": "us-east-1", "service": "bedrock-agentcore"}
    mesh = await start_mesh(peers=[peer("a", agent, auth=auth)])
    for sender in ("one", "two", "one"):
        await mesh.delegate(sender=sender)
    first, other, again = (call.headers[name] for call in agent.calls)
    assert first == again != other and 33 <= len(first) <= 256
    assert name.lower() in agent.calls[0].headers["Authorization"]


async def test_an_agentcore_card_is_read_under_its_runtime_in_a_signed_session(
    start_mesh, start_peer
):
    def runtime(seen):
        if not seen.raw:
            return {"name": "a", "url": url, "skills": [{"id": "work", "description": "Works"}]}
        message = {"kind": "message", "role": "agent", "messageId": "m"}
        message["parts"] = [{"kind": "text", "text": "done"}]
        return {"jsonrpc": "2.0", "id": seen.json["id"], "result": message}

    agent, name = await start_peer(runtime), "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
    arn = "arn%3Aaws%3Abedrock-agentcore%3Aus-east-1%3A123456789012%3Aruntime%2Fa-1"
    path = f"/runtimes/{arn}/invocations/"
    url = agent.url.rstrip("/") + path
    auth = {"type": "sigv4", "region": "us-east-1", "service": "bedrock-agentcore"}
    entry = {"id": "a", "url": url, "protocol": "a2a", "trust": "trusted", "auth": auth}
    mesh = await start_mesh(peers=[entry])
    assert (await mesh.delegate(intent="work", text="go")).json()["result"] == "done"
    card, call = agent.calls[0], agent.calls[-1]
    assert (card.path, call.path) == (f"{path}.well-known/agent-card.json", path)
    assert "/bedrock-agentcore/aws4_request" in card.headers["Authorization"]
    assert card.headers[name] != call.headers[name] and len(card.headers[name]) >= 33
