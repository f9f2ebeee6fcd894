"""production.md, followed with a real nginx, and then used through it."""

import asyncio

import pytest

from tests.docs.reader import NGINX, ROOT, Reader
from tests.support.certificates import self_signed
from tests.support.chat import model_peer, official_client, says, user
from tests.support.meshes import Client, as_caller, caller, peer, token_of

PUBLIC = "https://127.0.0.1:8443"


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
async def test_the_guide_gives_a_mesh_that_streams_over_tls(
    tmp_path, cleanup, monkeypatch, start_peer
):
    for name, pem in zip(("cert.pem", "key.pem"), self_signed("127.0.0.1"), strict=True):
        (tmp_path / name).write_bytes(pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    first_seen = asyncio.Event()
    model, echo = await start_peer(says("One", first_seen, " two")), await start_peer()
    reader = await Reader(tmp_path, cleanup).start()
    reader.swaps = {
        "https://mesh.example.com": PUBLIC,
        "listen 443": "listen 127.0.0.1:8443",
        "/etc/ssl/mesh": str(tmp_path),
        "ADMIN_TOKEN": token_of("admin"),
        "ADMIN_DIGEST": caller("admin")["token_sha256"],
        "APP_DIGEST": caller("chat-app")["token_sha256"],
    }
    reader.config = {"peers": [peer("echo", echo, "echo")]}
    await reader.run("intentmesh serve --port 8420 &")
    await reader.follow(ROOT / "docs/production.md")
    url = reader.localised(PUBLIC)
    mesh = await cleanup.enter_async_context(Client(url))

    assert (await mesh.delegate(intent="echo")).status_code == 401
    large = '{"intent": "echo", "payload": "whole"}'.rjust(5_000_000)
    reply = await mesh.post("/v1/delegate", content=large, headers=as_caller("chat-app"))
    assert reply.json()["result"] == "whole", reply.text
    assert f'"{url}/a2a"' in (await mesh.get("/.well-known/agent-card.json")).text

    # The model writes its second word only once the first has come through the proxy.
    await mesh.put("/v1/peers/model", json=model_peer("model", model), headers=as_caller("admin"))
    chat = await cleanup.enter_async_context(official_client(url, token_of("chat-app")))
    said = ""
    async for chunk in await chat.chat.completions.create(
        model="work", messages=[user("Count")], stream=True
    ):
        if said := said + (chunk.choices[0].delta.content or ""):
            first_seen.set()
    assert said == "One two"
