"""An index that follows changes as a delta matches as one that is built from nothing."""

from random import Random

import numpy as np
import pytest

from intentmesh.components.registry.index_names import IndexName
from intentmesh.encoders.model import PAUSE_S
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.matching.corpus import Corpus
from tests.matching.helpers import offering

WORDS = ["".join(Random(n).choices("etaoinshrdl", k=3 + n % 6)) for n in range(500)]
ROUNDING = 1e-4  # the weights are 32-bit floats, which the two ways multiply in another order


def sentence(rng):
    return " ".join(["the", *rng.sample(WORDS[:30], 2), *rng.sample(WORDS, 3)])


def made_up_skill(rng):
    skill = {"id": f"get_{rng.getrandbits(32):x}", "description": sentence(rng)}
    if rng.random() < 0.2:
        arguments = [*rng.sample(WORDS[:25], 2), rng.choice(WORDS)]
        return skill | {"input_schema": {"properties": {name: {} for name in arguments}}}
    return skill | {"examples": [sentence(rng) for _ in range(5)], "keywords": rng.sample(WORDS, 1)}


def made_up_peer(rng, skills=2):
    own = [made_up_skill(rng) for _ in range(skills)]
    shared = {"id": "shared", "examples": [sentence(rng)] * (rng.random() < 0.1)}
    return offering([*own, shared], f"p{rng.getrandbits(32):x}")


def changed(catalogue, rng):
    """The catalogue after one change, of any kind."""
    peers, peer = list(catalogue.peers), rng.choice(catalogue.peers)
    match rng.randrange(6):
        case 0:
            peers.insert(rng.randrange(len(peers)), Peer(**made_up_peer(rng)))
        case 1:
            peers.remove(peer)
        case 2:
            skills = [peer.skills[0], made_up_skill(rng), {"id": "?"}]
            return catalogue.with_peer(Peer(**offering(skills, peer.id)))
        case 3:
            return catalogue.with_peer(peer.model_copy(update={"trust": "unverified"}))
        case 4:
            peers.append(peers.pop(peers.index(peer)))
        case 5:
            learned = {peer.skills[0].id: [sentence(rng)]}
            return catalogue.replace(learned=catalogue.learned | learned)
    return catalogue.replace(peers=peers)


async def store(bench, catalogue):
    bench.catalogue = catalogue
    bench.index = await bench.matcher.prepare(catalogue, bench.index)
    return IndexName.parse(bench.index)


async def large(bench, rng, **matching):
    """Enough texts for a delta, and for the weight of filler words to be settled."""
    await bench.apply(peers=[made_up_peer(rng) for _ in range(140)], **matching)
    return bench.index


async def signals(bench, text):
    learned = (await bench.matcher.indexes.load(bench.catalogue, bench.index)).learned
    query = learned.query(text, None)
    return np.concatenate([*query.lexical, query.bm25])


async def assert_alike(one, other, texts):
    for text in texts:
        np.testing.assert_allclose(await signals(one, text), await signals(other, text), 1e-5, 1e-6)
        ours, theirs = await one.match(text), await other.match(text)
        assert (ours.intent, ours.degraded) == (theirs.intent, None)
        assert {m.intent: m.confidence for m in ours.matches} == pytest.approx(
            {m.intent: m.confidence for m in theirs.matches}, abs=ROUNDING
        )


@pytest.mark.parametrize("with_model", [False, True])
async def test_any_changes_match_as_a_fresh_build(bench, new_bench, endpoint, with_model):
    rng, warm = Random(with_model), new_bench()
    base = await large(bench, rng, **endpoint.settings() if with_model else {})
    for _ in range(3):
        for _ in range(4):
            assert (await store(bench, changed(bench.catalogue, rng))).whole == base
            await warm.follow(bench).match("anything")
        fresh = new_bench()
        await store(fresh, Catalogue.model_validate(bench.catalogue.model_dump()))
        examples = [text for skill in Corpus(bench.catalogue).skills for text in skill.texts]
        texts = [sentence(rng) for _ in range(10)] + examples[::150] + examples[-3:] + ["zzz", "?"]
        await assert_alike(warm, fresh, texts)
        await assert_alike(new_bench().follow(bench), fresh, texts[:3])


def test_a_corpus_that_follows_changes_is_the_same_as_a_new_one():
    rng = Random(0)
    corpus = Corpus(Catalogue.model_validate({"peers": [made_up_peer(rng) for _ in range(12)]}))
    for step in range(150):
        catalogue = changed(corpus.catalogue.with_peer(Peer(**made_up_peer(rng))), rng)
        if step % 10 == 0:
            floor = rng.choice(["unverified", "trusted"])
            catalogue = catalogue.replace(policy={"min_trust": floor}, peers=catalogue.peers[-12:])
        corpus = Corpus(catalogue, corpus)
        assert corpus.skills == Corpus(catalogue).skills


async def test_a_new_writer_reads_and_encodes_only_what_the_change_needs(
    bench, new_bench, endpoint
):
    base = await large(bench, Random(0), **endpoint.settings())
    whole = bench.blobs.held.pop(base)
    endpoint.texts.clear()
    taught = next(
        skill.id for peer in bench.catalogue.peers for skill in peer.skills if skill.examples
    )
    for text in ("brew some coffee", "pour the tea"):
        writer = new_bench().follow(bench)
        learned = {taught: [*bench.catalogue.learned.get(taught, ()), text]}
        name = await store(writer, bench.catalogue.replace(learned=learned))
        assert (
            writer.telemetry.logs == [] and len(bench.blobs.held[name.vectors]) < len(whole) / 100
        )
        bench.follow(writer)
    bench.blobs.held[base] = whole
    await new_bench().follow(bench).matcher.warm(bench.catalogue, bench.index)
    assert endpoint.texts == ["brew some coffee", "pour the tea"]


async def test_a_change_during_an_outage_of_the_model_loses_no_vector(
    bench, new_bench, endpoint, movable_clock
):
    base = await large(bench, Random(0), **endpoint.settings())
    working, endpoint.vector = endpoint.vector, lambda text: np.ones(3)
    peer = Peer(**offering([{"id": "coffee", "examples": ["brew some coffee"]}], "cafe"))
    assert (await store(bench, bench.catalogue.with_peer(peer))).base == base
    reader = new_bench().follow(bench)
    matched = await reader.match("brew coffee")
    assert matched.intent == "coffee" and matched.degraded
    endpoint.vector = working
    endpoint.texts.clear()
    movable_clock.advance(PAUSE_S)
    assert not (await reader.match("brew coffee")).degraded
    assert endpoint.texts == ["brew some coffee", "coffee", "brew coffee"]


@pytest.mark.parametrize("change", ["adds much", "removes much", "lost outline", "lost index"])
async def test_the_index_is_built_whole_when_a_delta_will_not_do(bench, new_bench, change):
    rng = Random(0)
    base = IndexName.parse(await large(bench, rng))
    writer, peers = new_bench().follow(bench), bench.catalogue.peers
    if change.startswith("lost"):
        del bench.blobs.held[base.outline if change == "lost outline" else base.whole]
        await writer.match("anything")
    added = Peer(**made_up_peer(rng, 40 if change == "adds much" else 1))
    peers = [*peers[20 if change == "removes much" else 0 :], added]
    name = await store(writer, bench.catalogue.replace(peers=peers))
    assert not name.base and name.whole != base.whole
