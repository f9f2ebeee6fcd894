"""Spoilt chat requests are their caller's error, and spoilt completions their peer's."""

import json

import pytest
from aiohttp import web
from hypothesis import given, note, settings
from hypothesis import strategies as st

from tests.robustness import polyglot
from tests.robustness.fenced import SCALE
from tests.robustness.spoiling import odd_headers, spoilers
from tests.support.chat import USAGE, chunk, completion, usage_chunk, user
from tests.support.meshes import as_caller

PATH, OPERATOR = "/v1/chat/completions", as_caller("operator")
HEADERS = odd_headers(
    *("X-Stainless-Retry-Count", "X-Stainless-Read-Timeout", "X-Forwarded-Token"),
    *("Idempotency-Key", "X-Delegation-Depth"),
)
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
REQUEST = {
    "model": "model",
    "messages": [
        {"role": "system", "content": "Be brief."},
        user([{"type": "text", "text": "do the work"}, IMAGE]),
        {"role": "assistant", "content": None, "tool_calls": [polyglot.TOOL_CALL]},
        {"role": "tool", "tool_call_id": "c", "content": "1"},
        user('{"a": 1}'),
    ],
    "stream_options": {"include_usage": True},
    "tools": [{"type": "function"}],
    "n": 1,
    "max_tokens": 50,
    "user": "ada",
}
LOGPROBS = {"logprobs": {"content": [{"token": "b", "logprob": -0.5}]}}
CHUNKS = [
    chunk(role="assistant", content="", reasoning_content="r"),
    chunk(content="a"),
    chunk() | {"choices": [{"index": 1, "delta": {"content": "b"}, **LOGPROBS}]},
    chunk(tool_calls=[polyglot.TOOL_CALL | {"index": 0}]),
    chunk("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": " "}}]),
    usage_chunk(USAGE | {"prompt_tokens_details": {"cached_tokens": 1}}),
]


@pytest.fixture(scope="module", autouse=True)
def skill_of_the_model(rig):
    """A chat names no recipient, so the `openai` peer gets a skill that no other has."""
    entry = rig.config["peers"][-1] | {"skills": [{"id": "model"}]}
    assert rig.client.put("/v1/peers/openai", json=entry, headers=OPERATOR).is_success
    yield
    rig.peer.behaviour = rig.reply
    rig.run(rig.restore())


def check_reply(rig, reply):
    """No fault, and then a completion, a whole stream, or an error in OpenAI's shape."""
    assert rig.take_faults() == []
    assert reply.status_code != 500
    bodies = [reply.text]
    if reply.headers["content-type"].startswith("text/event-stream"):
        bodies = [event.removeprefix("data: ") for event in reply.text.split("\n\n") if event]
        assert bodies[-1] == "[DONE]" or "error" in json.loads(bodies[-1])
    for text in filter("[DONE]".__ne__, bodies):
        body = json.loads(text, parse_constant=pytest.fail)
        assert "choices" in body or body["error"].keys() == {"message", "type", "param", "code"}


@settings(max_examples=100 * SCALE)
@given(st.sampled_from(["model", "work", "auto"]), st.booleans(), spoilers(), HEADERS)
def test_a_spoilt_request_is_never_a_fault_of_the_mesh(rig, model, stream, spoil, headers):
    note(body := spoil(REQUEST | {"model": model, "stream": stream}))
    check_reply(rig, rig.client.post(PATH, content=body, headers=OPERATOR | headers))


@settings(max_examples=40 * SCALE)
@given(spoilers())
def test_a_spoilt_request_in_a_payload_is_never_a_fault_of_the_mesh(rig, spoil):
    note(payload := spoil(REQUEST))
    body = b'{"intent": "model", "max_cost_usd": 1, "payload": %b}' % payload
    assert rig.client.post("/v1/delegate", content=body, headers=OPERATOR).status_code != 500
    assert rig.take_faults() == []


@settings(max_examples=150 * SCALE)
@given(st.sampled_from([*range(len(CHUNKS)), None, None]), st.booleans(), spoilers())
def test_a_spoilt_completion_is_its_peers_error(rig, which, stream, spoil):
    """Chunk number `which` is spoilt, or else the one whole reply."""
    rig.run(rig.mesh.health.reset_breaker("openai"))
    body, kind = spoil(completion("a", tool_calls=[polyglot.TOOL_CALL])), "application/json"
    if which is not None:
        data = [spoil(c) if at == which else json.dumps(c).encode() for at, c in enumerate(CHUNKS)]
        body = b"".join(b"data: %b\n\n" % each for each in [*data, b"[DONE]"])
        kind = "text/event-stream"
    note(body)
    rig.peer.behaviour = lambda seen: web.Response(body=body, content_type=kind)
    calls, headers = len(rig.peer.calls), OPERATOR | {"Idempotency-Key": next(rig.ids)}
    for as_stream in (stream, not stream):  # the second is a replay
        asked = REQUEST | {"stream": as_stream}
        check_reply(rig, rig.client.post(PATH, json=asked, headers=headers))
    assert len(rig.peer.calls) == calls + 1
