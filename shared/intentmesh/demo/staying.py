"""What `demo --stay` adds for the console: more peers, things in the inbox, and traffic."""

import asyncio
import itertools
from importlib.resources import files

from intentmesh.admin.config.configfile import read_document
from intentmesh.demo.agents import ExampleAgent
from intentmesh.demo.tour import BY_TEXT, CONVERSION, OUT_OF_SCOPE, TICKET, Demo

_TRANSLATION = "translate good morning into French"
_TRAFFIC = (
    ("planner", _TRANSLATION),
    ("support-bot", TICKET),
    *(("planner", text) for text in BY_TEXT[:2]),
    ("support-bot", _TRANSLATION),
    *(("reporter", text) for text in BY_TEXT[2:]),
    ("planner", CONVERSION),
    ("support-bot", OUT_OF_SCOPE),
)


async def add_peers(demo: Demo) -> None:
    faulty = {
        "translator": ExampleAgent(fault="The dictionary's licence has expired."),
        "mailer": ExampleAgent(hangs_up=True),
    }
    for entry in read_document(files("intentmesh.demo").joinpath("staying.yaml").read_bytes()).data:
        agent = demo.agents[entry["id"]] = faulty.get(entry["id"]) or ExampleAgent()
        await agent.start()
        demo.stack.push_async_callback(agent.stop)
        await demo.send("ops", "POST", "/v1/peers", entry | {"url": agent.url})


async def fill_inbox(demo: Demo) -> None:
    """Leave a held call, an unknown outcome, a peer's change and a correction, and a backlog."""
    refund = {"order": 1042, "amount": 59.9}
    await demo.delegate("support-bot", intent="refund", text="it arrived broken", payload=refund)
    await demo.delegate("reporter", intent="send-invoice", payload={"customer": 7})

    entry = await demo.send("wordsmith", "GET", "/v1/peers/wordsmith")
    skills = [entry["skills"][0] | {"cost_usd": 0.002, "keywords": ["summarise"], "effect": None}]
    await demo.send(
        "wordsmith", "PUT", "/v1/peers/wordsmith", {"url": entry["url"], "skills": skills}
    )

    misrouted = await demo.delegate(
        "reporter", intent="days-between", text="is 2030-12-25 a weekend"
    )
    feedback = f"/v1/delegations/{misrouted['request_id']}/feedback"
    await demo.send("reporter", "POST", feedback, {"score": 0, "intent": "weekday"})

    for number in range(1, 4):
        await demo.delegate(
            "support-bot", intent="archive-ticket", text=f"ticket {number}", respond_async=True
        )


async def send_traffic(demo: Demo) -> None:
    """Light traffic from three callers, for ever."""
    for sent, (caller, text) in enumerate(itertools.cycle(_TRAFFIC), 1):
        await demo.delegate(caller, text=text)
        await asyncio.sleep(0 if sent < len(_TRAFFIC) else 1)
