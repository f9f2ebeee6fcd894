import time
from decimal import Decimal
from email.utils import formatdate
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.envelope.peer import EnvelopeTransport
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh.protocols.http.peer import HttpTransport
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from tests.net.wire import WireServer, call_to, reply

SECRET = "s3cret/+marker"
BEARER = {"auth": {"type": "bearer", "token_env": "NET_TEST_TOKEN"}}


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("NET_TEST_TOKEN", SECRET + "\n")


@pytest.fixture
def ask(peer_http, server):
    async def ask(answer, transport=HttpTransport, **fields):
        server.answer = answer
        return await transport(peer_http).send(call_to(server.url, **fields))

    return ask


@pytest.mark.parametrize("transport", [EnvelopeTransport, HttpTransport])
@pytest.mark.parametrize(
    ("status", "retry_after", "outcome"),
    [
        (429, None, "busy"),
        (503, "3", "unavailable"),
        (503, "0", "unavailable"),
        (503, None, "lost"),
        (503, "soon", "lost"),
        (503, "nan", "lost"),
        (502, "3", "lost"),
        (504, None, "lost"),
        (500, None, "failed"),
        (302, None, "malformed"),
        (400, None, "declined"),
        (422, None, "declined"),
        *((status, None, "error") for status in (403, 404, 408, 410)),
        (401, None, "failed"),
        (405, None, "failed"),
        (407, None, "failed"),
    ],
)
async def test_each_status_has_one_meaning(ask, transport, status, retry_after, outcome):
    headers = {"retry_after": retry_after} if retry_after else {}
    answer = await ask(reply(status=status, **headers), transport)
    assert answer.outcome == outcome
    assert str(status) in answer.message


async def test_retry_after_may_be_a_date(ask):
    answer = await ask(reply(status=503, retry_after=formatdate(time.time() + 600, usegmt=True)))
    assert answer.outcome == "unavailable"
    assert 500 < answer.retry_after_s <= 600


async def test_a_forwarded_token_that_is_refused_is_the_callers_fault(ask, server):
    answer = await ask(reply(status=401), peer={"auth": {"type": "forward"}}, auth={"token": "t"})
    assert (answer.outcome, server.seen[0].headers["authorization"]) == ("declined", "Bearer t")


@pytest.mark.parametrize(
    ("body", "status", "outcome", "message"),
    [
        ({"status": "ok"}, 200, "ok", ""),
        ({"status": "accepted"}, 202, "accepted", ""),
        ({"status": "error", "error": "no stock"}, 200, "error", "no stock"),
        ({"status": "error", "error": {"message": "no stock"}}, 200, "error", "no stock"),
        ({"status": "rejected", "error": "not mine"}, 200, "rejected", "not mine"),
        ({"status": "rejected", "error": "not mine"}, 403, "rejected", "not mine"),
        ({"status": "rejected", "error": "not mine"}, 500, "rejected", "not mine"),
        ({"status": "error"}, 500, "failed", "500"),
        ({"status": "ok"}, 400, "declined", "400"),
        ({"text": "bonjour"}, 200, "malformed", "protocol: http"),
        (b"<html>", 200, "malformed", "not JSON"),
    ],
)
async def test_an_envelope_peer_says_how_it_ended(ask, body, status, outcome, message):
    answer = await ask(reply(body, status), EnvelopeTransport)
    assert answer.outcome == outcome
    assert message in answer.message


async def test_an_envelope_peer_gets_the_whole_envelope_and_the_headers(ask, server):
    headers = {"X-Idempotency-Key": "k"}
    await ask(reply({}), EnvelopeTransport, payload=[1], later_field=2, headers=headers)
    sent = server.seen[0]
    assert (sent.json()["payload"], sent.json()["later_field"]) == ([1], 2)
    assert sent.headers["x-idempotency-key"] == "k"
    assert "authorization" not in sent.headers


@pytest.mark.parametrize(
    ("reported", "cost"), [(0.002, Decimal("0.002")), (-1, None), ("NaN", None), ("free", None)]
)
async def test_a_reported_cost_counts_only_if_it_is_money(ask, reported, cost):
    in_body = await ask(reply({"status": "ok", "cost_usd": reported}), EnvelopeTransport)
    in_header = await ask(reply({}, x_cost_usd=reported))
    assert {(answer.outcome, answer.cost_usd) for answer in (in_body, in_header)} == {("ok", cost)}


@pytest.mark.parametrize(
    ("fields", "body"),
    [({"payload": {"a": 1}, "text": "x"}, {"a": 1}), ({"payload": 0}, 0), ({"text": "é"}, None)],
)
async def test_an_http_peer_gets_the_payload_or_else_the_text(ask, server, fields, body):
    await ask(reply({}), **fields)
    assert server.seen[0].json() == ({"text": "é"} if body is None else body)


@pytest.mark.parametrize(
    ("content_type", "body", "result"),
    [
        ("application/json", b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        ("Application/Problem+JSON; charset=utf-8", b"[1]", [1]),
        ("text/plain", b"[1]", "[1]"),
        ("text/plain; charset=ISO-8859-1", b"caf\xe9", "café"),
        ("text/plain", b"\xff", {"content_type": "text/plain", "base64": "/w=="}),
        ("text/plain; charset=zip", b"x", {"content_type": "text/plain", "base64": "eA=="}),
        ("application/xml", b"<a/>", "<a/>"),
        ("image/png", b"PNG", {"content_type": "image/png", "base64": "UE5H"}),
        (None, b'{"a": 1}', {"a": 1}),
        (None, b"hello", "hello"),
        (None, b"", None),
    ],
)
async def test_an_http_peers_body_is_the_result(ask, content_type, body, result):
    answer = await ask(reply(body, **({"content_type": content_type} if content_type else {})))
    assert (answer.outcome, answer.result) == ("ok", result)


@pytest.mark.parametrize(
    ("body", "outcome"),
    [(b"{", "malformed"), (b"NaN", "malformed"), (b"[" * 150 + b"]" * 150, "too_large")],
)
async def test_a_body_declared_json_must_be_json(ask, body, outcome):
    assert (await ask(reply(body, content_type="application/json"))).outcome == outcome


@pytest.mark.parametrize("status", [200, 400, 500])
@pytest.mark.parametrize("before", ["", "x" * 480], ids=["at the start", "across the cut"])
async def test_a_peers_error_is_short_printable_and_without_its_credential(ask, status, before):
    said = f"{before}{SECRET} \x1b[2J\n {quote(SECRET, safe='')}" + "y" * 9000
    answer = await ask(
        reply({"status": "error", "error": said}, status), EnvelopeTransport, peer=BEARER
    )
    assert "s3" not in answer.message
    assert "[red" in answer.message
    assert answer.message.isprintable()
    assert len(answer.message) < 600


async def test_an_api_key_goes_in_its_header_with_the_meshs_name(ask, server):
    await ask(reply({}), peer={"auth": {"type": "apikey", "token_env": "NET_TEST_TOKEN"}})
    headers = server.seen[0].headers
    assert (headers["x-api-key"], headers["x-agent-id"]) == (SECRET, "intentmesh")


async def test_a_sigv4_peer_gets_a_signature_that_its_errors_never_show(peer_http, server):
    async def repeat_it(writer):
        writer.write(reply(server.seen[0].headers["authorization"].encode(), 403))

    server.answer = repeat_it
    call = call_to(server.url, peer={"auth": {"type": "sigv4", "region": "eu-west-1"}})
    assert (await HttpTransport(peer_http).send(call)).message == "HTTP 403: [redacted]"
    assert "/eu-west-1/execute-api/aws4_request" in server.seen[0].headers["authorization"]


async def test_a_missing_secret_sends_nothing(ask, server):
    answer = await ask(reply({}), peer={"auth": {"type": "bearer", "token_env": "NET_TEST_UNSET"}})
    assert (answer.outcome, server.seen) == ("unsendable", [])
    assert "NET_TEST_UNSET" in answer.message


async def test_a_url_that_a_peer_registered_is_guarded(ask, server):
    peer = {"self_registered": True}
    assert ((await ask(reply({}), peer=peer)).outcome, server.seen) == ("unsendable", [])
    listed = {"policy": {"allow_origins": [server.url]}}
    assert (await ask(reply({}), peer=peer, catalogue=listed)).outcome == "ok"


async def post(peer_http, call, url):
    await peer_http.request(call.peer, call.catalogue, "POST", url, body=b"{}")


async def test_an_endpoint_on_the_operators_origin_is_the_operators(peer_http, server):
    await post(peer_http, call_to(server.url, peer=BEARER), server.url + "rpc?v=1")
    assert server.seen[0].line == "POST /rpc?v=1 HTTP/1.1"
    assert server.seen[0].headers["authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize(("peer", "cause"), [(BEARER, "credentials"), ({}, "public HTTPS")])
async def test_another_origin_needs_the_allow_list(peer_http, server, peer, cause):
    other = await WireServer().start()
    with pytest.raises(HttpFailure, match=cause):
        await post(peer_http, call_to(server.url, peer=peer), other.url)
    listed = {"policy": {"allow_origins": [other.url]}}
    await post(peer_http, call_to(server.url, peer=peer, catalogue=listed), other.url)
    await other.stop()
    assert len(other.seen) == 1


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["message", "x"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.sampled_from(["ok", "error", "rejected"]) | JSON, JSON, JSON)
def test_any_envelope_reply_has_an_outcome(status, error, cost):
    answer = read_envelope_reply({"status": status, "error": error, "cost_usd": cost}, ())
    assert answer.outcome in OUTCOME_TRAITS
    assert answer.message.isprintable()
