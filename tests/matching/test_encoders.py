"""The semantic stage and its failures, against endpoints on loopback."""

import json
import sys
from urllib.parse import unquote

import pytest
from aiohttp import web
from typer.testing import CliRunner

from intentmesh.aws import clients
from intentmesh.cli import app
from intentmesh.encoders.model import PAUSE_S
from tests.matching.helpers import SKILLS, embedding, noise, offering
from tests.support.meshes import peer
from tests.support.peers import HANG, RESET, status

NO_WORD_IN_COMMON = "drizzle umbrella"


async def test_the_model_matches_what_words_cannot(bench, endpoint, monkeypatch):
    await bench.apply(SKILLS)
    assert await bench.intent(NO_WORD_IN_COMMON) is None
    monkeypatch.setenv("EMBED_TOKEN", "s3cret")
    await bench.apply(SKILLS, **endpoint.settings(token_env="EMBED_TOKEN", prefix="q: "))
    matched = await bench.match(NO_WORD_IN_COMMON)
    assert (matched.intent, matched.degraded) == ("weather", None)
    assert matched.matches[0].methods == ["semantic"]
    seen = endpoint.peer.calls[-1]
    assert (seen.path, seen.headers["Authorization"]) == ("/v1/embeddings", "Bearer s3cret")
    assert seen.json == {"model": "small", "input": [f"q: {NO_WORD_IN_COMMON}"]}
    assert await bench.intent("purple elephants") is None


async def test_keywords_and_tags_still_decide_with_the_model_on(bench, endpoint):
    skills = [*SKILLS, {"id": "kw", "keywords": ["urgent"], "tags": ["redis"]}]
    await bench.apply(skills, **endpoint.settings())
    assert [await bench.intent(text) for text in ("urgent weather forecast", "redis")] == ["kw"] * 2


async def test_only_changed_texts_are_encoded_again_on_any_instance(bench, new_bench, endpoint):
    await bench.apply(SKILLS, **endpoint.settings())
    endpoint.texts.clear()
    other = new_bench().follow(bench)
    await other.apply(SKILLS[::-1], learned={"billing": ["my receipt"]}, **endpoint.settings())
    assert endpoint.texts == ["my receipt"]
    assert await other.intent(NO_WORD_IN_COMMON) == "weather"
    await other.apply(SKILLS, **endpoint.settings(model="large"))
    assert "will it rain tomorrow" in endpoint.texts


async def test_a_model_that_finds_all_texts_alike_still_refuses(bench, endpoint):
    endpoint.vector = lambda text: embedding(text) / abs(embedding(text)).mean() + 3 * noise("bias")
    await bench.apply(SKILLS, **endpoint.settings())
    assert await bench.intent(NO_WORD_IN_COMMON) == "weather"
    assert await bench.intent("purple elephants") is None


async def test_a_model_that_does_worse_on_the_examples_loses_its_weight(bench, endpoint):
    endpoint.vector = lambda text: noise(text, 8)
    asks = ["find {}", "{} prices", "compare {} today", "any {} nearby", "cheap {}", "rent {} now"]
    things = ["bicycles", "pianos", "tractors", "telescopes"]
    skills = [{"id": one, "examples": [ask.format(one) for ask in asks]} for one in things]
    await bench.apply(skills, **endpoint.settings())
    for thing in things:
        matched = await bench.match(f"repair my {thing}")
        assert (matched.intent, matched.matches[0].methods) == (thing, ["learned"])
    assert await bench.intent("purple elephants") is None


@pytest.mark.parametrize(
    "fault",
    [
        status(500, "secret-in-the-reply"),
        status(401),
        status(200, "<html>"),
        {"data": [{"embedding": [1, "x"]}]},
        {"data": [{"embedding": [1, 2]}]},
        {"data": [None]},
        RESET,
        HANG,
    ],
)
async def test_routing_goes_on_offline_while_the_endpoint_fails(
    bench, endpoint, movable_clock, fault
):
    await bench.apply(SKILLS, **endpoint.settings())
    # The index does not depend on the timeout, so a short one cannot upset the build.
    await bench.apply(SKILLS, **endpoint.settings(timeout_ms=50 if fault is HANG else 30_000))
    endpoint.peer.behaviour = fault
    first = await bench.match("rain in Oslo")
    assert first.intent == "weather" and "encoder" in first.degraded
    assert "127.0.0.1" not in first.degraded and "secret" not in first.degraded
    assert await bench.match("rain in Oslo") == first
    assert [log["event"] for log in bench.telemetry.logs] == ["encoder_failed"]  # it paused
    assert bench.telemetry.counts == [("matching_degraded", 1, {})] * 2
    if fault is not HANG:
        endpoint.peer.behaviour = endpoint.answer
        movable_clock.advance(PAUSE_S)
        assert (await bench.match("rain in Oslo")).degraded is None


async def test_one_text_that_the_endpoint_refuses_does_not_pause_it_for_others(bench, endpoint):
    await bench.apply(SKILLS, **endpoint.settings())
    endpoint.peer.behaviour = status(400)
    assert (await bench.match("rain")).degraded
    endpoint.peer.behaviour = endpoint.answer
    assert await bench.intent(NO_WORD_IN_COMMON) == "weather"


async def test_an_index_built_during_an_outage_is_completed_after_it(
    bench, endpoint, movable_clock
):
    await bench.apply(SKILLS[:2], **endpoint.settings())
    endpoint.peer.behaviour = status(400)
    without = await bench.apply(SKILLS, **endpoint.settings())
    matched = await bench.match("put this into Dutch")
    assert matched.intent == "translate" and "HTTP 400" in matched.degraded
    assert await bench.apply(SKILLS, **endpoint.settings()) == without
    endpoint.peer.behaviour = endpoint.answer
    endpoint.texts.clear()
    assert await bench.apply(SKILLS, **endpoint.settings()) != without
    assert "will it rain tomorrow" not in endpoint.texts
    assert await bench.intent(NO_WORD_IN_COMMON) == "weather"


async def test_mode_never_does_not_fall_back(bench, endpoint):
    skills = [*SKILLS, {"id": "kw", "keywords": ["urgent"]}]
    await bench.apply(skills, fallback_mode="never", **endpoint.settings())
    assert await bench.intent(NO_WORD_IN_COMMON) == "weather"
    endpoint.peer.behaviour = status(503)
    matched = await bench.match("urgent weather forecast")
    assert matched.intent is None and matched.degraded and "never" in matched.reason


async def test_mode_always_never_asks_the_model(bench, endpoint):
    await bench.apply(SKILLS, fallback_mode="always", **endpoint.settings())
    matched = await bench.match("rain in Oslo")
    assert (matched.intent, matched.degraded, endpoint.peer.calls) == ("weather", None, [])


async def test_a_missing_token_degrades_and_sends_nothing(bench, endpoint):
    await bench.apply(SKILLS, **endpoint.settings(token_env="NOT_SET_ANYWHERE"))
    assert "token" in (await bench.match("rain")).degraded
    assert endpoint.peer.calls == []


async def test_a_missing_or_broken_model_folder_degrades(new_bench, tmp_path, monkeypatch):
    monkeypatch.setenv("INTENTMESH_MODEL_DIR", str(tmp_path))
    for told in ("has no m.onnx", "could not be loaded"):
        bench = new_bench()
        await bench.apply(SKILLS, semantic=True, encoder={"model": "a/b", "file": "m.onnx"})
        matched = await bench.match("rain in Oslo")
        assert matched.intent == "weather" and told in matched.degraded
        (tmp_path / "a/b").mkdir(parents=True, exist_ok=True)
        for name in ("m.onnx", "tokenizer.json"):
            (tmp_path / "a/b" / name).write_text("not a model")


async def test_without_the_extra_the_answer_says_what_to_install(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "intentmesh.encoders.onnx", raising=False)
    await bench.apply(SKILLS, semantic=True)
    assert "`semantic` extra" in (await bench.match("rain")).degraded


async def test_a_request_never_downloads(bench, new_bench, monkeypatch, movable_clock):
    offline = []

    def not_there(model, name, *, local_files_only, local_dir):
        offline.append(local_files_only)
        raise FileNotFoundError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", not_there)
    monkeypatch.delenv("INTENTMESH_MODEL_DIR", raising=False)
    await bench.apply(SKILLS, semantic=True)
    assert offline == [True, False]
    movable_clock.advance(PAUSE_S)
    await bench.apply(SKILLS[:2], semantic=True)  # as after a registration
    assert "not downloaded" in (await new_bench().follow(bench).match("rain")).degraded
    assert offline == [True, False, True, True]


@pytest.mark.parametrize("model", ["amazon.titan-embed-text-v2:0", "cohere.embed-english-v3"])
async def test_bedrock_models_are_called_in_their_own_shapes(
    bench, start_peer, monkeypatch, cleanup, model
):
    def answer(seen):
        assert unquote(seen.path) == f"/model/{model}/invoke"
        assert "/eu-west-1/bedrock/aws4_request" in seen.headers["Authorization"]
        if "titan" in model:
            return {"embedding": embedding(seen.json["inputText"]).tolist()}
        return {"embeddings": {"float": [embedding(text).tolist() for text in seen.json["texts"]]}}

    bedrock = await start_peer(answer)
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", bedrock.url)
    clients.choose()
    cleanup.callback(clients.choose)
    encoder = {"type": "bedrock", "model": model, "region": "eu-west-1", "timeout_ms": 30_000}
    await bench.apply(SKILLS, semantic=True, encoder=encoder)
    assert await bench.intent(NO_WORD_IN_COMMON) == "weather"
    denied = {"x-amzn-ErrorType": "AccessDeniedException"}
    bedrock.behaviour = lambda seen: web.json_response({}, status=403, headers=denied)
    assert "AccessDeniedException" in (await bench.match("rain")).degraded


async def test_a_throttled_model_finishes_over_rounds_and_is_paid_once_for_each_text(
    bench, start_peer, monkeypatch, cleanup, movable_clock
):
    paid, quota = [], 25

    def answer(seen):
        if len(paid) >= quota:
            return web.json_response(
                {}, status=429, headers={"x-amzn-ErrorType": "ThrottlingException"}
            )
        paid.append(seen.json["inputText"])
        return {"embedding": embedding(paid[-1]).tolist()}

    monkeypatch.setattr("intentmesh.encoders.model._RETRY_WAITS_S", ())
    monkeypatch.setattr("intentmesh.encoders.bedrock.BedrockEncoder.batches_at_once", 1)
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", (await start_peer(answer)).url)
    clients.choose()
    cleanup.callback(clients.choose)
    encoder = {"type": "bedrock", "model": "amazon.titan-embed-text-v2:0", "timeout_ms": 30_000}
    await bench.apply(SKILLS, semantic=True, encoder=encoder)
    assert "quota" in (await bench.match("rain")).degraded
    for _ in range(8):
        quota += 25
        movable_clock.advance(60)
        await bench.apply(SKILLS, semantic=True, encoder=encoder)
    width_probe = paid[0]
    others = [text for text in paid if text != width_probe]
    assert len(others) == len(set(others)) > 50
    assert await bench.intent(NO_WORD_IN_COMMON) == "weather"


async def test_answers_say_when_they_were_routed_offline(start_mesh, start_peer, endpoint):
    agent = peer("agent", await start_peer(), "weather")
    mesh = await start_mesh(peers=[agent, offering(SKILLS[1:])], matching=endpoint.settings())
    assert (await mesh.delegate(text=NO_WORD_IN_COMMON)).json()["degraded"] is None
    await endpoint.peer.stop()
    answer = (await mesh.delegate(text="the weather")).json()
    assert answer["status"] == "ok" and "encoder" in answer["degraded"]
    refusal = (await mesh.delegate(text=NO_WORD_IN_COMMON)).json()
    assert refusal["status"] == "no_route" and refusal["degraded"] == answer["degraded"]
    assert (await mesh.route(text="the weather")).json()["degraded"] == answer["degraded"]


@pytest.mark.parametrize("classification", ["confidential", "restricted"])
async def test_sensitive_text_is_matched_without_a_hosted_model(
    start_mesh, start_peer, endpoint, classification
):
    agent = peer("agent", await start_peer(), "weather", clearance="restricted")
    mesh = await start_mesh(peers=[agent, offering(SKILLS[1:])], matching=endpoint.settings())
    endpoint.texts.clear()
    asked = {"text": "the weather, and then the weather", "classification": classification}
    answer = (await mesh.delegate(**asked)).json()
    assert (answer["status"], "hosted encoder" in answer["degraded"]) == ("ok", True)
    await mesh.route(**asked)
    assert endpoint.texts == []


async def test_apply_and_check_say_when_the_model_cannot_be_used(start_mesh, endpoint, tmp_path):
    mesh, config = await start_mesh(), {"peers": [offering(SKILLS)]}

    async def notes(matching):
        reply = await mesh.put("/v1/config", json=config | {"matching": matching})
        return [note for note in reply.json()["notes"] if "matching.semantic" in note]

    assert await notes(endpoint.settings()) == []
    endpoint.peer.behaviour = status(401)
    config["peers"] = [offering(SKILLS[:2])]
    assert "could not be encoded" in (await notes(endpoint.settings(model="other")))[0]
    no_files = {"semantic": True, "encoder": {"model": str(tmp_path)}}
    assert "folder has no" in (await notes(no_files))[0]
    (tmp_path / "mesh.yaml").write_text(json.dumps(config | {"matching": no_files}))
    assert "folder has no" in CliRunner().invoke(app, ["check", str(tmp_path / "mesh.yaml")]).stdout


async def test_a_hosted_model_is_asked_even_where_words_leave_no_doubt(bench, endpoint):
    await bench.apply(SKILLS, **endpoint.settings())
    assert (await bench.match("will it rain tomorrow")).matches[0].methods == ["semantic"]
