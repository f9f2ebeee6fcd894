"""POST /v1/peers, which adds a peer from what an operator pasted."""

import json

import pytest

from tests.support.meshes import as_caller, caller

ENTRY = """\
id: shop
url: https://shop.example/
trust: trusted
skills:
  - {id: refund, cost_usd: 0.05, idempotent: true, input_schema: {minProperties: 1}}
"""
LISTED = "  - " + ENTRY.replace("\n", "\n    ")
SKILL = {"id": "refund", "cost_usd": 0.05, "idempotent": True, "input_schema": {"minProperties": 1}}
AS_JSON = {"id": "shop", "url": "https://shop.example/", "trust": "trusted", "skills": [SKILL]}


@pytest.mark.parametrize(
    "text",
    [ENTRY, LISTED, f"peers:\n{LISTED}", json.dumps(AS_JSON), ENTRY.replace("\n", "\r\n")],
    ids=["entry", "list item", "section", "json", "crlf"],
)
async def test_an_entry_is_read_however_it_was_copied(start_mesh, text):
    added = (await (await start_mesh()).post("/v1/peers", json={"pasted": text})).json()
    assert (added["id"], added["trust"]) == ("shop", "trusted")
    assert SKILL.items() <= added["skills"][0].items()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "Give one peer"),
        ("just some words", "Give one peer"),
        (f"{LISTED}\n{LISTED}", "Give one peer"),
        ("id: a\nurl: [", "of the entry"),
        ("{id: a, protocol: mcp, command: [ls]}", "command"),
        ('{"mcpServers": {"git": {"command": "uvx"}}}', "intentmesh import"),
    ],
)
async def test_what_cannot_be_added_is_refused_with_its_cause(start_mesh, text, says):
    client = await start_mesh()
    refused = await client.post("/v1/peers", json={"pasted": text})
    assert refused.is_client_error
    assert says in refused.json()["error"]["message"]
    assert (await client.get("/v1/peers")).json()["peers"] == []


async def test_a_peer_is_replaced_only_on_request_and_by_an_operator(start_mesh):
    client = await start_mesh(callers=[caller("ops", role="operator"), caller("bot")])

    async def add(who, **query):
        reply = await client.post("/v1/peers", json=AS_JSON, params=query, headers=as_caller(who))
        return reply.status_code

    assert [await add("bot"), await add("ops"), await add("ops")] == [403, 200, 409]
    assert [await add("bot", replace=True), await add("ops", replace=True)] == [403, 200]
