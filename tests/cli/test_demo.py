import asyncio
import json
import sys

import pytest

from intentmesh.demo import skills
from tests.support.meshes import Client


async def test_the_demo_routes_abstains_fails_over_replays_and_confirms(cleanup):
    demo = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "intentmesh.cli", "demo", "--json", "--stay"),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        shown = json.loads(await demo.stdout.readline())
        client = await cleanup.enter_async_context(Client(shown["url"]))
        client.headers["Authorization"] = f"Bearer {shown['token']}"
        assert (await client.delegate(text="5 feet in cm")).json()["result"]["value"] == 152.4
    finally:
        demo.terminate()
        await demo.wait()
    assert demo.returncode == 0
    miles, words, days, weekday, dinner, failover, ticket, again, asked, deleted, *turns = (
        step["answer"] for step in shown["steps"]
    )
    assert (miles["result"]["value"], words["result"]["words"]) == (42.165, 9)
    assert (days["result"], weekday["result"]) == ({"days": 358}, {"weekday": "Wednesday"})
    assert dinner["status"] == "no_route"
    assert [attempt["outcome"] for attempt in failover["attempts"]] == ["refused", "ok"]
    assert (again["replayed"], again["result"]) == (True, ticket["result"])
    assert (asked["status"], deleted["result"]) == ("confirm", {"deleted": 1})
    assert [step["after"][-2:] for step in shown["steps"][8:10]] == ["1.", "0."]
    assert [(answer["turn"]["move"], answer["result"]) for answer in turns] == [
        ("started", {"weekday": "Friday"}),
        ("stayed", {"weekday": "Sunday"}),
        ("moved", {"value": 18.927, "unit": "litres"}),
        ("returned", {"weekday": "Monday"}),
    ]


@pytest.mark.parametrize(
    ("skill", "text"),
    [
        (skills.convert_units, "5 miles in kg"),
        (skills.days_between, "since 2030-01-01"),
        (skills.weekday, "2030-02-30"),
        (skills.text_statistics, "?"),
        (skills.TicketDesk().delete, "delete ticket 1"),
    ],
)
def test_an_example_agent_refuses_what_it_cannot_do(skill, text):
    with pytest.raises(ValueError):
        skill(text)
