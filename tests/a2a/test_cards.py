"""Reading peers' cards. No test connects to an address that a card names, unless it is its own."""

import json
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from intentmesh.protocols.a2a.peer_card import read_card
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.errors import MeshError
from tests.a2a.scripted import calls, card, task

SKILLS = [
    {"id": "find_route", "name": "Find a route", "tags": ["maps"], "examples": ["Leeds to York"]},
    {"id": "Fare Lookup", "name": "Fares", "description": "Prices a trip.", "inputModes": ["text"]},
]
# The forms that agents publish in practice, including three that cannot be used.
SAMPLE_CARDS = {
    "before-versions": {
        "name": "Trips",
        "url": "http://localhost:10001/",
        "authentication": {"schemes": ["public"]},
        "defaultInputModes": ["text", "text/plain"],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "skills": SKILLS,
    },
    "version-0-3": {
        "name": "Trips",
        "protocolVersion": "0.3.0",
        "url": "https://trips.example/a2a/v1",
        "preferredTransport": "JSONRPC",
        "additionalInterfaces": [{"url": "https://trips.example/grpc", "transport": "GRPC"}],
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
        "skills": SKILLS,
    },
    "version-1-0": {
        "name": "Trips",
        "provider": {"organization": "Trips", "url": "https://trips.example"},
        "supportedInterfaces": [
            {"url": "https://trips.example/rest", "protocolBinding": "HTTP+JSON"},
            {"url": "https://trips.example/rpc", "protocolBinding": "JSONRPC"},
        ],
        "skills": SKILLS,
    },
    "empty-url": {"name": "Trips", "url": "", "skills": SKILLS},
    "rest-only": {
        "name": "Trips",
        "url": "https://trips.example/",
        "preferredTransport": "HTTP+JSON",
        "skills": SKILLS,
    },
    "bare": {"name": "Trips", "skills": []},
}
REFUSED = {"empty-url": "no_endpoint", "rest-only": "unsupported_transport", "bare": "no_endpoint"}
HOME = "https://agent.example/"
WELL_KNOWN = "/.well-known/agent-card.json"


def read(data, allow=(), **fields):
    catalogue = Catalogue(policy={"allow_origins": list(allow)})
    return read_card(data, HOME + "card.json", Peer(id="a", url=HOME, **fields), catalogue)


def interface(url=HOME, binding="JSONRPC", version="1.0"):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


def serving(pages):
    return lambda seen: pages.get(seen.path) or web.Response(status=404)


async def add(mesh, url):
    return await mesh.put("/v1/peers/a", json={"url": url, "protocol": "a2a", "trust": "trusted"})


@pytest.mark.parametrize(
    ("written", "card_at"),
    [
        ("/", WELL_KNOWN),
        ("/", "/.well-known/agent.json"),
        ("/team/a/?key=1", f"/team/a{WELL_KNOWN}?key=1"),
        ("/cards/a.json?key=1", "/cards/a.json?key=1"),
        ("/cards/a", "/cards/a"),
        ("/team/a", WELL_KNOWN),
    ],
)
async def test_a_card_is_found_and_its_path_and_query_kept(
    start_mesh, start_peer, written, card_at
):
    agent = await start_peer()
    base, query = agent.url.rstrip("/"), "?key=1" if "?" in written else ""
    named = card(f"{base}/team/a")
    named["supportedInterfaces"][0]["tenant"] = "acme"
    agent.behaviour = serving(
        {card_at: named, f"/team/a{query}": task("COMPLETED", {"text": "hi"})}
    )
    mesh = await start_mesh(peers=[])
    assert (await add(mesh, base + written)).is_success
    assert (await mesh.delegate()).json()["result"] == "hi"
    [seen] = calls(agent)
    assert (seen.json["params"]["tenant"], seen.headers["A2A-Version"]) == ("acme", "1.0")


async def test_the_card_of_another_agent_on_the_host_is_not_taken(start_mesh, start_peer):
    agent = await start_peer()
    agent.behaviour = serving({WELL_KNOWN: card(agent.url + "other")})
    refusal = await add(await start_mesh(peers=[]), agent.url + "wanted")
    assert "HTTP 404" in refusal.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"url": HOME}, "0.3"),
        ({"url": "/", "protocolVersion": "0.2.9"}, "0.3"),
        ({"supportedInterfaces": [interface(binding="GRPC"), interface(version="1.0.1")]}, "1.0"),
        ({"supportedInterfaces": [interface(version="2.0"), interface(version="0.3")]}, "0.3"),
        ({"supportedInterfaces": [interface("http://10.0.0.1/"), interface()]}, "1.0"),
        (
            {
                "url": "agent.example:50051",
                "preferredTransport": "GRPC",
                "additionalInterfaces": [{"url": HOME, "transport": "JSONRPC"}],
            },
            "0.3",
        ),
    ],
)
def test_the_first_usable_interface_is_chosen(fields, version):
    assert read(fields).discovered == {"endpoint": HOME, "version": version}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (card("http://10.0.0.1/"), "policy.allow_origins"),
        (card("file:///etc/hosts"), "http or https"),
        ({"supportedInterfaces": [interface(binding="GRPC")]}, "only GRPC"),
        ({"supportedInterfaces": [interface(version="2.0")]}, "version is 2.0"),
        (card(HOME, skills={}), "skills: must be an array"),
        (card(HOME, skills=[{"description": "nameless"}]), "skills.id"),
    ],
)
def test_an_unusable_card_is_refused_with_its_cause(data, cause):
    with pytest.raises(MeshError, match=cause):
        read(data)


def test_credentials_go_to_another_origin_only_if_an_operator_lists_it():
    elsewhere, auth = card("https://other.example/"), {"type": "bearer", "token_env": "TOKEN"}
    with pytest.raises(MeshError, match="credentials"):
        read(elsewhere, auth=auth)
    assert read(elsewhere, ["https://other.example"], auth=auth).skills


async def test_a_refreshed_card_changes_skills_but_not_the_origin(
    start_mesh, start_peer, movable_clock
):
    agent, elsewhere = await start_peer(), await start_peer()
    pages = {WELL_KNOWN: card(agent.url), "/": task("COMPLETED")}
    agent.behaviour = serving(pages)
    entry = {"id": "a", "url": agent.url, "protocol": "a2a", "trust": "trusted"}
    mesh = await start_mesh(peers=[entry], policy={"allow_origins": [elsewhere.url]})
    for endpoint in (agent.url, elsewhere.url):
        pages[WELL_KNOWN] = card(endpoint, skills=[{"id": "newer"}])
        movable_clock.advance(400)
        await mesh.mesh.registry.refresh()
        assert (await mesh.delegate(intent="newer")).json()["status"] == "ok"
    assert not elsewhere.calls


async def test_each_sample_card_imports_or_is_refused_with_its_cause(start_mesh, start_peer):
    agent, mesh = await start_peer(), await start_mesh(peers=[])

    def moved_here(fields):
        if url := fields.get("url"):
            fields["url"] = agent.url.rstrip("/") + urlsplit(url).path
        return fields

    for name, sample in SAMPLE_CARDS.items():
        data = json.loads(json.dumps(sample), object_hook=moved_here)
        agent.behaviour = serving({WELL_KNOWN: data})
        entry = {"url": agent.url, "protocol": "a2a", "pool": "samples"}
        reply = (await mesh.put(f"/v1/peers/{name}", json=entry)).json()
        if name in REFUSED:
            assert reply["error"]["code"] == REFUSED[name]
        else:
            assert [skill["id"] for skill in reply["skills"]] == [s["id"] for s in data["skills"]]


async def test_an_empty_card_under_a_path_is_refused_for_all_that_it_lacks(start_mesh, start_peer):
    agent = await start_peer()
    agent.behaviour = serving({f"/team{WELL_KNOWN}": {"name": "Bare", "skills": []}})
    refusal = await add(await start_mesh(peers=[]), agent.url + "team")
    assert "no endpoint and lists no skills" in refusal.json()["error"]["message"]


async def test_required_extensions_are_pointed_out(start_mesh, start_peer):
    agent = await start_peer()
    extensions = [{"uri": "https://pay.example/v1", "required": True}, {"uri": "urn:optional"}]
    named = card(agent.url, capabilities={"extensions": extensions})
    agent.behaviour = serving({WELL_KNOWN: named})
    [note] = (await add(await start_mesh(peers=[]), agent.url)).json()["notes"]
    assert "requires the A2A extensions 'https://pay.example/v1'." in note
