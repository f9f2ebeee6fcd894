from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentmesh.components.registry.card_reader import REFRESH_S
from intentmesh.hosts.serve.server import bound
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.catalogue.merge import merge
from intentmesh_core.catalogue.pools import notes_on_ids, with_ids
from intentmesh_core.catalogue.registration import patched, without_peer
from tests.support.mcp import McpPeer
from tests.support.meshes import peer as written

URL = "http://127.0.0.1:1/"
SQL = {"query": "Run a query on the SQLite database"}


def server(id, **fields):
    address = {"url": URL} if "url" in fields else {"command": ["uvx", "sqlite", f"{id}.db"]}
    return {"id": id, **address, "protocol": "mcp", "trust": "trusted", **fields}


def ids(catalogue):
    return {name: [peer.id for peer, _ in offers] for name, offers in catalogue.offers.items()}


@pytest.fixture
def mesh(instance, cards, movable_clock):
    class Driver:
        registry = instance().registry

        async def apply(self, *peers):
            file = MeshFile.model_validate({"peers": list(peers)})
            return ids((await self.registry.apply(file, actor="t")).catalogue)

        async def refresh(self):
            movable_clock.advance(REFRESH_S)
            await self.registry.refresh()
            return ids((await instance().registry.latest()).catalogue)

    for name in "prod", "staging", "spare":
        cards.publish(name, SQL)
    return Driver()


APART = {"query": ["prod"], "staging.query": ["staging"]}
WAITING = {"staging.query": ["staging"]}


async def test_two_servers_of_one_kind_are_not_each_others_failover(mesh):
    assert await mesh.apply(server("prod"), server("staging")) == APART
    assert await mesh.refresh() == APART
    version, catalogue, _ = await mesh.registry.latest()
    assert (version, catalogue.peers[1].skills[0].remote_id) == (1, "query")
    assert "listed as 'staging.query'" in notes_on_ids(catalogue.peers[1], catalogue)[0]


async def test_a_pool_joins_them_until_one_leaves_it(mesh):
    await mesh.apply(server("prod"), server("staging"))
    pooled = await mesh.apply(server("prod", pool="db"), server("staging", pool="db"))
    assert pooled == {"query": ["prod", "staging"]}
    catalogue = (await mesh.registry.latest()).catalogue
    assert notes_on_ids(catalogue.peers[1], catalogue) == []
    assert await mesh.apply(server("prod"), server("staging", pool="db")) == APART


async def test_a_second_pool_shares_one_id_of_its_own(mesh):
    peers = server("prod", pool="live"), server("staging", pool="t"), server("spare", pool="t")
    assert await mesh.apply(*peers) == {"query": ["prod"], "staging.query": ["staging", "spare"]}


async def test_the_first_listed_keeps_the_id_though_it_is_slower_to_answer(mesh, cards):
    del cards.of["prod"]
    assert await mesh.apply(server("prod"), server("staging")) == WAITING
    assert await mesh.refresh() == WAITING
    catalogue = (await mesh.registry.latest()).catalogue
    assert "may offer the same id: prod." in notes_on_ids(catalogue.peers[1], catalogue)[0]
    cards.publish("prod", SQL)
    assert await mesh.refresh() == APART
    assert await mesh.apply(server("staging")) == WAITING


@pytest.mark.parametrize("address", [{"url": URL}, {"command": ["uvx", "another", "server"]}])
async def test_an_unread_peer_holds_up_no_other_program(mesh, cards, address):
    del cards.of["prod"]
    assert await mesh.apply(server("prod", **address), server("staging")) == {"query": ["staging"]}
    cards.publish("prod", SQL)
    assert await mesh.refresh() == APART


@pytest.mark.parametrize("protocol", ["mcp", "a2a"])
async def test_an_unread_address_keeps_its_ids_from_later_ones_of_its_protocol(
    mesh, cards, protocol
):
    del cards.of["prod"]
    prod, staging = (server(id, url=URL, protocol=protocol) for id in ("prod", "staging"))
    assert await mesh.apply(prod, staging) == WAITING
    cards.publish("prod", SQL)
    assert await mesh.refresh() == APART


async def test_a_call_for_an_unread_peers_skill_does_not_reach_the_next_peer(start_mesh, cleanup):
    staging = await McpPeer().start()
    cleanup.push_async_callback(staging.stop)
    with bound() as closed:
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        peers = [
            server(id, url=URL) | {"url": at} for id, at in [("prod", down), ("s", staging.url)]
        ]
        mesh = await start_mesh(peers=peers)
    answer = (await mesh.delegate(intent="work")).json()
    assert (answer["status"], answer["attempts"]) == ("no_route", [])
    assert "has never been read" in answer["error"]["message"]
    assert (await mesh.delegate(intent="s.work", payload={})).json()["status"] == "ok"


async def test_a_peer_added_below_an_unread_one_waits_too(mesh, cards):
    del cards.of["prod"]
    await mesh.apply(server("prod"))
    assert await mesh.apply(server("prod"), server("staging")) == WAITING


async def test_a_skill_gets_its_plain_id_when_the_earlier_peer_does_not_offer_it(mesh, cards):
    del cards.of["prod"]
    await mesh.apply(server("prod"), server("staging"), server("spare"))
    cards.publish("prod", {"tables": ""})
    expected = {"tables": ["prod"], "query": ["staging"], "spare.query": ["spare"]}
    assert await mesh.refresh() == expected


@pytest.mark.parametrize(
    "peers",
    [
        [server("staging")],
        [server("staging"), server("prod")],
        [server("prod", trust="denied"), server("staging")],
        [server("prod", pool="db"), server("staging", pool="db")],
    ],
)
async def test_an_operator_can_end_the_wait_for_an_unread_peer(mesh, cards, peers):
    del cards.of["prod"]
    await mesh.apply(server("prod"), server("staging"))
    assert await mesh.apply(*peers) == {"query": ["staging"]}


async def test_an_unread_peer_moves_no_id_that_has_had_an_owner(mesh, cards):
    del cards.of["spare"]
    await mesh.apply(server("prod"), server("spare"), server("staging"))
    await mesh.apply(server("spare"), server("staging"))
    assert await mesh.apply(server("staging")) == WAITING


@pytest.mark.parametrize("is_up", [True, False])
async def test_a_peer_added_above_the_holder_does_not_take_its_id(mesh, cards, is_up):
    await mesh.apply(server("prod"))
    if not is_up:
        del cards.of["staging"]
    await mesh.apply(server("staging"), server("prod"))
    cards.publish("staging", SQL)
    assert await mesh.refresh() == APART


async def test_an_id_never_passes_to_another_peer_when_its_holder_goes(mesh):
    await mesh.apply(server("prod"), server("staging"))
    assert await mesh.apply(server("staging")) == {"staging.query": ["staging"]}
    assert await mesh.apply() == {}
    assert await mesh.apply(server("staging"), server("prod")) == APART


async def test_an_id_waits_for_a_skill_that_its_peer_withdrew(mesh, cards):
    cards.publish("staging", {"other": ""})
    await mesh.apply(server("prod"), server("staging"))
    cards.publish("prod", {"tables": ""})
    await mesh.refresh()
    cards.publish("staging", SQL)
    assert await mesh.refresh() == {"tables": ["prod"], "staging.query": ["staging"]}
    cards.publish("prod", SQL)
    assert await mesh.refresh() == APART


async def test_written_skills_share_their_id_with_each_other_only(mesh):
    one, two = written("one", URL, "query"), written("two", URL, "query")
    assert await mesh.apply(one, server("prod"), two) == {
        "query": ["one", "two"],
        "prod.query": ["prod"],
    }


async def test_a_written_skill_comes_second_too_and_follows_the_file(mesh):
    await mesh.apply(server("prod"), written("one", URL, "query"))
    edited = written("one", URL, "query", cost_usd=2)
    assert await mesh.apply(server("prod"), edited) == {"query": ["prod"], "one.query": ["one"]}
    (skill,) = (await mesh.registry.latest()).catalogue.peers[1].skills
    assert (skill.cost_usd, skill.remote_id) == (2, "query")
    assert await mesh.apply(edited) == {"query": ["one"]}


async def test_a_made_up_id_never_joins_a_skill_that_has_that_name(mesh, cards):
    cards.publish("spare", {"staging.query": ""})
    assert await mesh.apply(server("prod"), server("staging"), server("spare")) == {
        "query": ["prod"],
        "staging.query-2": ["staging"],
        "staging.query": ["spare"],
    }


def own(id, skill="query", remote_id=None, **fields):
    skills = [Skill(id=skill, remote_id=remote_id)]
    return Peer(
        id=id, url=URL, skills=skills, **{"skills_from": "card", "trust": "trusted"} | fields
    )


def changed(catalogue, peer):
    return with_ids(catalogue, catalogue.with_peer(peer))


def test_a_newcomer_that_was_never_approved_holds_no_id():
    squatter = own("guest", trust="unverified", self_registered=True, skills_from="registration")
    held = changed(changed(Catalogue(), squatter), own("prod"))
    assert ids(held) == {"guest.query": ["guest"], "query": ["prod"]}


def test_an_id_waits_for_a_peer_that_left_by_itself():
    held = changed(Catalogue(), own("prod"))
    held = with_ids(held, without_peer(held, "prod", by_operator=False))
    assert ids(changed(held, own("staging"))) == {"staging.query": ["staging"]}


def test_ids_from_version_0_2_stay_and_each_guess_is_told_until_it_is_decided():
    renamed = [own(id, "office.query", "query") for id in ("office", "spare")]
    held = Catalogue(peers=[own("prod"), own("staging"), *renamed])
    before = ids(held)
    held = changed(held, own("new"))
    assert ids(held) == before | {"new.query": ["new"]}
    (note,) = notes_on_ids(held.peer_by_id["staging"], held)
    assert "staging and prod were pooled by guess" in note

    def with_pool(catalogue, id, pool):
        return changed(catalogue, patched(catalogue.peer_by_id[id], {"pool": pool}))

    assert APART.items() <= ids(with_pool(held, "staging", "test")).items()
    kept = with_pool(with_pool(held, "prod", "db"), "staging", "db")
    assert ids(kept)["query"] == ["prod", "staging"]
    assert notes_on_ids(kept.peer_by_id["staging"], kept) == []


ENTRIES = st.fixed_dictionaries(
    {
        "id": st.sampled_from("abcd"),
        "pool": st.sampled_from([None, "p", "q"]),
        "skills_from": st.sampled_from(["operator", "card"]),
        "skill": st.sampled_from(["x", "y", "a.x", "b.x"]),
    }
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(ENTRIES | st.sampled_from("abcd"), max_size=12))
def test_no_series_of_changes_pools_peers_without_an_operators_word(steps):
    held = merge(MeshFile(), MeshFile(), Catalogue())
    for step in steps:
        if isinstance(step, dict):
            held = changed(held, own(**step))
        elif step in held.peer_by_id:
            held = with_ids(held, without_peer(held, step, by_operator=True))
        for offers in held.offers.values():
            pools = Counter(peer.pool for peer, _ in offers)
            writers = sum(peer.skills_from == "operator" for peer, _ in offers)
            for peer, _ in offers if len(offers) > 1 else ():
                by_pool = peer.pool and pools[peer.pool] > 1
                assert by_pool or (peer.skills_from == "operator" and writers > 1)
        assert with_ids(held, held.replace()) == held
