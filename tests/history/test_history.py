import pytest

from tests.history.records import ended, running, store
from tests.support.meshes import as_caller, caller, peer, run_jobs, token_of
from tests.support.peers import RESET, status


async def listed(client, **query):
    reply = await client.get("/v1/history", params=query)
    assert reply.status_code == 200, reply.text
    return reply.json()["delegations"]


async def ids(client, **query):
    return [row["request_id"] for row in await listed(client, **query)]


async def shown(client, **query):
    (row,) = await listed(client, **query)
    return (await client.get(f"/v1/history/{row['id']}")).json()


async def all_pages(client, **query):
    found, after = [], ""
    while after is not None:
        page = (await client.get("/v1/history", params=query | {"after": after})).json()
        found += [row["request_id"] for row in page["delegations"]]
        after = page["next"]
    return found


async def test_pages_give_each_call_once_and_newest_first(start_on_each_store, movable_clock):
    client, now = await start_on_each_store(), movable_clock.now()
    await store(client.mesh, *(ended(f"r{n}", now - n) for n in range(12)))
    assert await all_pages(client, limit=4) == [f"r{n}" for n in range(12)]


async def test_filters_match_whole_values_and_combine(start_on_each_store, movable_clock):
    client, now = await start_on_each_store(), movable_clock.now()
    await store(
        client.mesh,
        ended("top", now - 3, "a.1"),
        ended("nested", now - 2, "a", caller="a.1", root="top", depth=1, intent="other"),
        ended("bad", now - 1, "a", failed=True),
    )
    for query, expected in [
        ({"caller": "planner"}, ["bad", "top"]),
        ({"peer": "a"}, ["bad", "nested"]),
        ({"peer": "a.1"}, ["top"]),
        ({"peer": "a", "status": "ok"}, ["nested"]),
        ({"intent": "other"}, ["nested"]),
        ({"trace": "bad"}, ["bad"]),
        ({"root": "top"}, ["nested", "top"]),
        ({"request_id": "top"}, ["top"]),
        ({"request_id": "top", "caller": "a.1"}, []),
        ({"peer": '":"1'}, []),
    ]:
        assert await ids(client, **query) == expected, query


async def test_a_peer_is_found_by_an_attempt_that_failed_over(start_mesh, start_peer):
    busy, good = await start_peer(status(429)), await start_peer()
    client = await start_mesh(
        peers=[peer("busy", busy, quality=1), peer("good", good, quality=0.1)],
        router={"selection": "best"},
    )
    await client.delegate()
    (row,) = await listed(client, peer="busy")
    assert [(one["peer"], one["outcome"]) for one in row["attempts"]] == [
        ("busy", "busy"),
        ("good", "ok"),
    ]


async def test_a_crashed_call_reads_as_its_deadline_makes_it(start_on_each_store, movable_clock):
    client, now = await start_on_each_store(), movable_clock.now()
    await store(
        client.mesh,
        running("risky", now - 100),
        running("repeatable", now - 99, repeatable=True),
        running("live", now, deadline=now + 3600),
    )
    assert await ids(client, status="unknown") == ["risky"]
    assert await ids(client, status="timeout") == ["repeatable"]
    assert await ids(client, status="in_progress") == ["live"]
    assert (await shown(client, status="unknown"))["error"]["code"] == "no_outcome"


async def test_running_calls_do_not_hide_an_unknown_behind_them(start_mesh, movable_clock):
    client, now = await start_mesh(), movable_clock.now()
    live = [running(f"live{n}", now - n / 100, deadline=now + 3600) for n in range(30)]
    await store(client.mesh, running("first", now - 100), running("second", now - 200), *live)
    assert await all_pages(client, status="unknown", limit=1) == ["first", "second"]


async def test_settling_a_crashed_call_is_audited(start_on_each_store, movable_clock):
    client = await start_on_each_store()
    await store(client.mesh, running("lost", movable_clock.now() - 100))
    (row,) = await listed(client)
    reply = await client.post(f"/v1/history/{row['id']}/settle", json={"done": True})
    assert (reply.json()["status"], reply.json()["settled_by"]) == ("ok", "local")
    (entry,) = (await client.get("/v1/audit?action=settle")).json()["entries"]
    assert (entry["actor"], entry["target"], entry["detail"]) == ("local", "lost", {"done": True})


async def test_settling_takes_the_listed_call_when_ids_are_reused(
    start_mesh, start_peer, movable_clock
):
    client = await start_mesh(peers=[peer("a", await start_peer(RESET))])
    for key in ("older", "newer"):
        await client.delegate(request_id="same", idempotency_key=key)
        movable_clock.advance(1)
    _, older = await listed(client)
    await client.post(f"/v1/history/{older['id']}/settle", json={"done": False})
    assert [row["status"] for row in await listed(client)] == ["unknown", "timeout"]


async def test_an_earlier_use_of_a_key_keeps_its_detail(
    start_on_each_store, start_peer, movable_clock
):
    agent = await start_peer(status(429))
    client = await start_on_each_store(peers=[peer("a", agent)])
    await client.delegate(idempotency_key="k")
    (first,) = await listed(client)
    agent.behaviour = {"status": "ok", "result": 1}
    movable_clock.advance(120)
    await client.delegate(idempotency_key="k")
    assert [row["status"] for row in await listed(client)] == ["ok", "no_route"]
    assert (await client.get(f"/v1/history/{first['id']}")).json()["status"] == "no_route"


async def test_the_detail_keeps_the_decision_as_it_was_made(start_mesh, start_peer):
    agent = await start_peer()
    client = await start_mesh(peers=[peer("a", agent), peer("b", agent, drained=True)])
    await client.delegate()
    await client.patch("/v1/peers/b", json={"drained": False})
    detail = await shown(client)
    assert [one["peer"] for one in detail["decision"]["candidates"]] == ["a"]
    assert [one["code"] for one in detail["decision"]["excluded"]] == ["drained"]
    assert detail["peer_key"] == agent.calls[0].headers["X-Idempotency-Key"]


async def test_contents_are_shown_only_while_payloads_are_on(start_mesh, start_peer):
    peers = [peer("a", await start_peer())]
    client = await start_mesh(peers=peers, history={"payloads": True})
    await client.delegate(intent="work", text="private words", payload={"private": 1})
    detail = await shown(client)
    assert (detail["text"], detail["payload"]) == ("private words", '{"private":1}')
    assert detail["result"] == '{"private":1}'
    client = await start_mesh(peers=peers, history={"payloads": False})
    assert "private" not in str([await listed(client), await shown(client)])


async def test_history_holds_no_token_at_any_stage_of_a_job(start_mesh, start_peer):
    agent = await start_peer()
    client = await start_mesh(
        peers=[peer("a", agent, auth={"type": "forward"})],
        callers=[caller("ops", role="operator", reply_to=[agent.url])],
        history={"payloads": True},
    )
    client.headers.update(as_caller("ops"))
    await client.delegate(
        request_id="job",
        respond_async=True,
        auth={"token": "user-secret"},
        reply_to=f"{agent.url}hook?key=hook-secret",
    )
    sealed = (await client.mesh.ledger.find("job", "ops", any_caller=False)).record.job.sealed_token
    seen = [await listed(client), await shown(client)]
    await run_jobs(client.mesh)
    seen += [await listed(client), await shown(client)]
    assert seen[-1]["callback"]["state"] == "sent"
    for secret in ("user-secret", "hook-secret", sealed, token_of("ops")):
        assert secret not in str(seen)


async def test_a_call_leaves_history_after_the_stated_retention(
    start_mesh, start_peer, movable_clock
):
    client = await start_mesh(peers=[peer("a", await start_peer())], history={"retention_days": 3})
    await client.delegate()
    movable_clock.advance(3 * 86_400 - 600)
    page = (await client.get("/v1/history")).json()
    assert (len(page["delegations"]), page["retention_days"]) == (1, 3)
    movable_clock.advance(1200)
    assert await listed(client) == []


async def test_only_an_operator_may_look(start_mesh):
    client = await start_mesh(callers=[caller("agent"), caller("ops", role="operator")])
    for path in ("/v1/history", "/v1/history/x", "/v1/usage", "/v1/audit", "/v1/overview"):
        assert (await client.get(path)).status_code == 401
        assert (await client.get(path, headers=as_caller("agent"))).status_code == 403
    reply = await client.post("/v1/history/x/settle", json={}, headers=as_caller("agent"))
    assert reply.status_code == 403


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/v1/history?limit=0", "limit"),
        ("/v1/history?after=nonsense", "after"),
        ("/v1/history?status=fine", "status"),
        ("/v1/history?calller=a", "calller"),
        ("/v1/usage?window=1y", "window"),
        ("/v1/audit?limit=501", "limit"),
    ],
)
async def test_a_bad_query_is_refused_by_name(start_mesh, path, field):
    reply = await (await start_mesh()).get(path)
    assert reply.status_code == 400
    assert field in reply.json()["error"]["message"]


async def test_the_longest_filters_find_nothing(start_on_each_store):
    client = await start_on_each_store()
    for name in ("peer", "request_id", "trace"):
        assert await listed(client, **{name: "界" * 256}) == []
