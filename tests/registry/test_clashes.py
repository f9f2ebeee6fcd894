import pytest

from intentmesh_core.catalogue.cards import own_skills
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.clashes import notes_on, separate
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.catalogue.registration import without_peer
from intentmesh_core.model.errors import MeshError

CURRENCY = "Convert money between currencies at today's exchange rate"
DOCUMENTS = "Convert office documents and spreadsheets to PDF"


def put(held, id, description, trust="trusted", source="card"):
    was = held.peer_by_id.get(id)
    skills = [Skill(id="convert", description=description)]
    if was and source != "operator":
        skills = own_skills(skills, was.skills)
    peer = Peer(id=id, url="http://127.0.0.1:1/", trust=trust, skills=skills, skills_from=source)
    return separate(held, held.with_peer(peer))


def remove(held, id, by_operator=True):
    return separate(held, without_peer(held, id, by_operator=by_operator))


def ids(catalogue):
    return {name: [peer.id for peer, _ in offers] for name, offers in catalogue.offers.items()}


@pytest.fixture
def split():
    return put(put(Catalogue(), "bank", CURRENCY), "office", DOCUMENTS, trust="verified")


@pytest.mark.parametrize("trust", ["unverified", "trusted"])
def test_a_written_skill_cannot_take_an_id_that_is_in_use(split, trust):
    with pytest.raises(MeshError, match="already means something else at bank"):
        put(split, "garden", "Water the garden plants", trust, "operator")


def test_an_operator_can_say_that_two_skills_are_the_same(split):
    assert ids(put(split, "office", "", source="operator")) == {"convert": ["bank", "office"]}


@pytest.mark.parametrize("source", ["operator", "card"])
def test_a_peer_that_was_never_approved_holds_no_id(source):
    held = put(put(Catalogue(), "office", DOCUMENTS, "unverified"), "bank", CURRENCY, source=source)
    assert ids(held) == {"office.convert": ["office"], "convert": ["bank"]}
    assert ids(remove(held, "bank")) == {"convert": ["office"]}


def test_renamed_peers_that_agree_share_an_id_and_get_theirs_back_together(split):
    held = put(split, "spare", DOCUMENTS)
    assert ids(held) == {"convert": ["bank"], "office.convert": ["office", "spare"]}
    assert "because bank uses" in notes_on(held.peer_by_id["spare"], held)[0]
    assert ids(remove(held, "office"))["office.convert"] == ["spare"]
    restored = remove(held, "bank")
    assert ids(restored) == {"convert": ["office", "spare"]}
    assert restored.peers[0].skills[0].remote_id is None


def test_a_rename_ends_when_the_descriptions_agree(split):
    assert ids(put(split, "office", CURRENCY)) == {"convert": ["bank", "office"]}


def test_an_id_waits_for_a_peer_that_left_by_itself(split):
    held = put(remove(split, "bank", by_operator=False), "spare", DOCUMENTS)
    assert ids(held) == {"office.convert": ["office", "spare"]}
    assert ids(put(held, "bank", CURRENCY))["convert"] == ["bank"]


def test_of_two_that_share_an_id_the_one_that_changes_is_renamed():
    held = put(put(Catalogue(), "one", CURRENCY), "two", CURRENCY)
    assert ids(put(held, "one", DOCUMENTS)) == {"one.convert": ["one"], "convert": ["two"]}
