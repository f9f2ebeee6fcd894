"""A dry run gives the refusal that the delegation would get, and explains its shares."""

import pytest

from intentmesh_core.balancing.explanation import traffic_note
from intentmesh_core.model.answer import Candidate
from tests.support.meshes import caller, peer

OPS = caller("ops", role="operator")


@pytest.mark.parametrize(
    ("limits", "policy", "code"),
    [
        ({"budget_usd_per_day": 0.15}, {}, "daily_budget"),
        ({"rate_per_minute": 1}, {}, "rate_limited"),
        ({}, {"max_root_cost_usd": 0.05}, "root_budget"),
    ],
)
async def test_a_caller_past_a_limit_is_explained_as_it_is_refused(
    start_mesh, start_peer, movable_clock, limits, policy, code
):
    movable_clock.advance(60 - movable_clock.now() % 60)  # a rate is counted by the minute
    peers = [peer("billing", await start_peer(), cost_usd=0.1)]
    client = await start_mesh(peers=peers, callers=[OPS, caller("app", **limits)], policy=policy)
    assert ((await client.route("app")).json()["decision"] == "peer") == (not policy)
    await client.delegate("app")
    decision = (await client.route("ops", sender="app")).json()
    assert (decision["decision"], decision["refusal"]["code"]) == ("none", code)
    assert (await client.delegate("app")).json()["error"]["code"] == code


async def test_a_peer_that_the_caller_cannot_pay_for_is_excluded(start_mesh, start_peer):
    agent = await start_peer()
    client = await start_mesh(
        peers=[peer("dear", agent, cost_usd=0.5), peer("cheap", agent, cost_usd=0.1)],
        callers=[caller("app", budget_usd_per_day=0.2)],
    )
    decision = (await client.route("app")).json()
    assert [one["peer"] for one in decision["candidates"]] == ["cheap"]
    assert [(one["peer"], one["code"]) for one in decision["excluded"]] == [
        ("dear", "daily_budget")
    ]


async def test_a_payload_is_checked_if_there_is_one(start_mesh, start_peer):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    entry = peer("a", await start_peer(), skills=[{"id": "work", "input_schema": schema}])
    client = await start_mesh(peers=[entry])
    bare = (await client.route()).json()
    assert (bare["decision"], bare["skill"]["input_schema"]) == ("peer", schema)
    assert (await client.route(payload={"n": "x"})).json()["refusal"]["code"] == "bad_payload"


@pytest.mark.parametrize(
    ("first", "second", "says"),
    [
        ({"chance": 0.5}, {"chance": 0.5}, "a and b tie on score, so they have equal chances"),
        ({"chance": 1}, {"chance": 0}, "the first by id gets every call"),
        ({"chance": 1}, {"score": 0.8996, "chance": 0}, "a leads by 0.0004, and gets every call"),
        ({"chance": 0.3}, {"chance": 0.7}, "tie on score. Their load"),
        ({"chance": 0.3, "in_flight": 4}, {"score": 0.5, "chance": 0.7}, "less, with 4 in flight"),
        ({"chance": 0}, {"chance": 1, "role": "probe"}, "b gets the next call, to test"),
        ({"chance": 1}, {"chance": 0, "role": "probe"}, "b gets no traffic until"),
        ({"chance": 0.9, "weight": 9}, {"chance": 0.1}, "weighted the traffic: a 9, b 1"),
        ({"chance": 0.9}, {"score": 0.5, "chance": 0.1}, None),
    ],
)
def test_shares_that_the_scores_do_not_explain_get_a_note(first, second, says):
    usual = {"score": 0.9, "parts": {}}
    note = traffic_note(
        [Candidate(peer="a", **usual | first), Candidate(peer="b", **usual | second)]
    )
    assert says in note if says else note is None
