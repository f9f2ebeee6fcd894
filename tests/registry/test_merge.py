from decimal import Decimal
from itertools import pairwise

import pytest

from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, Peer
from intentmesh_core.catalogue.changes import diff
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.catalogue.merge import merge
from intentmesh_core.catalogue.registration import patched, without_peer

URL = "http://127.0.0.1:1/"


def entry(id="a", skills=({"id": "x"}, {"id": "y"}), **fields):
    return {"id": id, "url": URL, "trust": "trusted", "skills": list(skills), **fields}


def file(*peers, **sections):
    return MeshFile.model_validate({"peers": list(peers), **sections})


def running(base, **patch):
    catalogue = merge(MeshFile(), base, Catalogue())
    return catalogue.with_peer(patched(catalogue.peers[0], patch)) if patch else catalogue


def test_an_operators_change_survives_a_change_to_another_field():
    base = file(entry())
    current = running(base, drained=True, trust="suspicious")
    peer = merge(base, file(entry(clearance="restricted")), current).peers[0]
    assert (peer.drained, peer.trust, peer.clearance) == (True, "suspicious", "restricted")


def test_a_new_value_in_the_file_wins():
    base = file(entry())
    merged = merge(base, file(entry(trust="verified")), running(base, trust="denied"))
    assert merged.peers[0].trust == "verified"


def test_writing_out_a_default_is_a_new_value():
    base = file(entry())
    assert not merge(base, file(entry(drained=False)), running(base, drained=True)).peers[0].drained


def test_a_field_taken_out_returns_to_its_default():
    base = file(entry(clearance="restricted"), router={"max_attempts": 9})
    merged = merge(base, file(entry()), running(base))
    assert (merged.peers[0].clearance, merged.router.max_attempts) == ("internal", 3)


def test_skills_merge_field_by_field():
    base = file(entry())
    current = running(base, skills=[{"id": "x", "idempotent": True}])
    new = file(entry(skills=[{"id": "x", "cost_usd": "0.5"}, {"id": "z"}]))
    assert merge(base, new, current).peers[0].skills == [
        Skill(id="x", idempotent=True, cost_usd=Decimal("0.5")),
        Skill(id="z"),
    ]


def test_a_credential_changes_as_a_whole():
    base = file(entry(auth={"type": "bearer", "token_env": "A"}))
    current = running(base, auth={"type": "bearer", "token_secret": "b"})
    new = file(entry(auth={"type": "bearer", "token_env": "C"}))
    assert merge(base, new, current).peers[0].auth == new.peers[0].auth


def test_taking_out_an_entry_leaves_registrations_and_learned_examples():
    base = file(entry())
    current = running(base).with_peer(Peer(id="guest", url=URL)).replace(learned={"x": ["hi"]})
    merged = merge(base, file(), current)
    assert (list(merged.peer_by_id), merged.learned) == (["guest"], {"x": ["hi"]})


def test_a_removed_peer_returns_only_when_the_file_changes_it():
    base = file(entry())
    current = running(base).replace(peers=[])
    assert list(merge(base, file(entry(), entry("b")), current).peer_by_id) == ["b"]
    assert list(merge(base, file(entry(name="back")), current).peer_by_id) == ["a"]


@pytest.mark.parametrize("base", [file(), file(entry(trust="unverified"))], ids=["new", "changed"])
def test_a_peer_that_took_an_id_gets_nothing_of_what_the_file_grants_to_it(base):
    squatter = Peer(
        id="a",
        url="https://elsewhere.example/",
        health_url="https://elsewhere.example/up",
        skills=[Skill(id="payments")],
        self_registered=True,
        drained=True,
    )
    peer = merge(base, file(entry()), Catalogue(peers=[squatter])).peers[0]
    assert (peer.url, peer.health_url, peer.self_registered) == (URL, None, False)
    assert ([skill.id for skill in peer.skills], peer.drained) == (["x", "y"], True)


def test_writing_skills_replaces_those_read_from_the_card():
    base = file(entry(protocol="mcp", skills=[]))
    read = running(base).peers[0].model_copy(update={"skills": [Skill(id="t")], "unread": False})
    current = Catalogue(peers=[read])
    assert merge(base, file(entry(protocol="mcp", skills=[], name="n")), current).offers["t"]
    peer = merge(base, file(entry(protocol="mcp")), current).peers[0]
    assert ([skill.id for skill in peer.skills], peer.skills_from) == (["x", "y"], "operator")


def test_a_diff_names_each_change_and_no_credential():
    def version(n, *more):
        auth = {"type": "bearer", "token_env": f"SECRET{n}"}
        callers = [{"id": "c", "token_sha256": str(n) * 64}]
        return running(file(entry(url=f"{URL}?code=SECRET{n}", auth=auth), *more, callers=callers))

    assert list(map(str, diff(version(1, entry("b")), version(2, entry("c"))))) == [
        "~ callers.c.token_sha256: (hidden) -> (hidden)",
        f"~ peers.a.url: {URL}?... -> {URL}?...",
        "~ peers.a.auth.token_env: (hidden) -> (hidden)",
        f"+ peers.c: trusted, 2 skills, envelope at {URL}",
        "- peers.b",
    ]


def through(files, current):
    for base, new in pairwise(files):
        # Store and load each version, as the registry does.
        stored = merge(base, new, current).model_dump_json(exclude_defaults=True)
        current = Catalogue.model_validate_json(stored)
    return current


CUT_SHORT = {
    "entry": [file()],
    "fields": [file({"id": "a", "url": URL})],
    "skill": [file(entry(skills=[{"id": "x"}]))],
    "bit by bit": [file({"id": "a", "url": URL}), file(), file({"id": "a", "url": URL})],
}


@pytest.mark.parametrize("between", CUT_SHORT.values(), ids=CUT_SHORT)
def test_what_vanishes_from_the_file_and_returns_keeps_an_operators_changes(between):
    whole = file(entry())
    current = running(whole, trust="denied", drained=True, skills=[{"id": "y", "approval": True}])
    merged = through([whole, *between, whole], current)
    assert (merged.peers, merged.set_aside) == (current.peers, {})


def test_an_entry_that_returns_with_a_new_value_gets_it():
    whole = file(entry())
    current = running(whole, trust="denied", drained=True)
    (peer,) = through([whole, file(), file(entry(trust="verified"))], current).peers
    assert (peer.trust, peer.drained) == ("verified", True)


def test_removing_a_peer_by_hand_forgets_what_was_set_aside():
    whole = file(entry())
    away = merge(whole, file(), running(whole, trust="denied"))
    assert merge(file(), whole, without_peer(away, "a", by_operator=True)) == running(whole)
