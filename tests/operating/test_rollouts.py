"""Weights, and the mesh's own address behind a proxy."""

import pytest

from tests.support.meshes import as_caller, caller, peer
from tests.support.peers import status

FORWARDED = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "forged.example, mesh.example"}


async def chances(mesh):
    return {row["peer"]: row["chance"] for row in (await mesh.route()).json()["candidates"]}


async def test_a_weight_sets_the_share_whatever_the_scores_and_the_size_of_the_pool(
    start_mesh, start_peer
):
    agent = await start_peer()
    old = [peer(f"old-{number}", agent, quality=0.6) for number in range(19)]
    for quality in (1, 0.4):
        mesh = await start_mesh(peers=[*old, peer("new", agent, quality=quality, weight=0.999)])
        assert (await chances(mesh))["new"] == pytest.approx(0.05, abs=0.001)


async def test_a_weight_is_changed_by_an_operator_and_zero_is_a_last_resort(start_mesh, start_peer):
    old, new = await start_peer(), await start_peer()
    mesh = await start_mesh(peers=[peer("old", old, weight=95), peer("new", new, weight=5)])
    assert await chances(mesh) == {"old": 0.95, "new": 0.05}
    assert (await mesh.patch("/v1/peers/new", json={"weight": 0})).json()["weight"] == 0
    assert {(await mesh.delegate()).json()["peer"] for _ in range(30)} == {"old"}
    old.behaviour = status(429)
    assert (await mesh.delegate()).json()["peer"] == "new"


async def test_a_peer_cannot_set_its_own_weight(start_mesh, start_peer):
    agent = await start_peer()
    mesh = await start_mesh(peers=[peer("new", agent, weight=0.05)], callers=[caller("new")])
    entry = {"url": agent.url, "weight": 100}
    assert (
        await mesh.put("/v1/peers/new", json=entry, headers=as_caller("new"))
    ).status_code == 403


@pytest.mark.parametrize(
    ("proxies", "is_believed"), [(["127.0.0.0/8"], True), (["10.0.0.1"], False)]
)
async def test_only_a_named_proxy_sets_the_address_in_the_card_and_for_results(
    start_mesh, start_peer, proxies, is_believed
):
    agent = await start_peer()
    mesh = await start_mesh(
        peers=[peer("a", agent)], callers=[caller("ann")], identity={"trusted_proxies": proxies}
    )
    await mesh.delegate("ann", headers=FORWARDED)
    base = "https://mesh.example" if is_believed else mesh.url
    assert agent.calls[0].json["reply_to"].startswith(f"{base}/v1/results/")
    card = await mesh.get("/.well-known/agent-card.json", headers=FORWARDED)
    assert ("https://mesh.example/a2a" in card.text) == is_believed
    assert "forged" not in card.text
