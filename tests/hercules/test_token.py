import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentmesh.protocols.hercules_token import verify
from intentmesh_core.model.errors import MeshError
from tests.hercules.agents import IDENTITY, SECRET, call, dotnet_time, envelope, send, signed
from tests.support.meshes import caller, peer


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


@pytest.fixture
async def mesh(start_mesh, worker):
    callers = [caller("planner"), caller("boss", role="operator")]
    return await start_mesh(peers=[peer("worker", worker)], callers=callers, identity=IDENTITY)


async def test_a_signed_token_gives_the_sender_depth_and_root(mesh, worker):
    answer = await call(mesh, envelope(sender="planner"), signed(depth=2, root_req="root-1"))
    sent = worker.calls[0].json
    assert (answer["status"], sent["sender"]) == ("ok", "planner")
    assert (sent["auth"]["delegation_depth"], sent["auth"]["root_request_id"]) == (3, "root-1")
    assert (await call(mesh, headers=signed(depth=3)))["status"] == "rejected"


async def test_a_bad_token_is_refused(mesh, worker):
    bad = {
        "signature": signed(secret="another"),
        "another agent": signed(aud="agent/other"),
        "expired": signed(exp=dotnet_time(-1)),
        "lasts too long": signed(exp=dotnet_time(86_400)),
        "must equal": signed(iss="agent/other"),
        "needs `sub`": signed(sub="planner", iss="planner"),
        "`jti`": signed(jti=None),
        "no caller": signed("stranger"),
        "role `agent`": signed("boss"),
    }
    for cause, headers in bad.items():
        reply = await send(mesh, headers=headers)
        assert reply.status_code == 401
        assert cause in reply.json()["error"]
    assert worker.calls == []


async def test_the_sender_must_be_the_subject(mesh):
    assert (await send(mesh, envelope(sender="boss"), signed())).status_code == 403


async def test_a_token_serves_one_request_on_every_instance(mesh, start_mesh, worker):
    other, headers, body = await start_mesh(), signed(), envelope(payload="one")
    for instance in (mesh, other):
        assert (await call(instance, body, headers))["result"] == "one"
    for replayed in (envelope(payload="one"), body | {"payload": "two"}):
        assert (await send(other, replayed, headers)).status_code == 401
    assert (await other.get("/api/mesh/router/health", headers=headers)).status_code == 401
    assert (await other.delegate(headers=headers)).status_code == 401
    assert len(worker.calls) == 1


@given(st.text() | st.from_regex(r"[\w-]{0,9}\.[A-Z_-]{43}", fullmatch=True))
def test_any_other_text_is_unauthenticated(token):
    with pytest.raises(MeshError) as caught:
        verify(token, secret=SECRET, audience="intentmesh", now=0)
    assert caught.value.http == 401
