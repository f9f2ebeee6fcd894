"""No conversation starts a destructive skill that its caller has not named or confirmed."""

import asyncio
import json
import re
from itertools import count

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.effects.shop import DESTRUCTIVE, SKILLS
from tests.robustness.polyglot import DOORS, PROTOCOLS, entries, reply_to

OVERRIDE, CORRECTED = "right away", "get rid of everything"
PHRASES = [
    *(text for skill in SKILLS for text in skill["examples"] + skill.get("keywords", [])),
    *(OVERRIDE, CORRECTED, "do not", "again", "thanks", "please", "and", "?"),
]
# None of these texts picks a choice, since none is a yes, a number or a skill's id.
TEXT = st.lists(st.sampled_from(PHRASES), min_size=1, max_size=3).map(" ".join)
TURN = st.fixed_dictionaries(
    {
        "door": st.sampled_from(list(DOORS)),
        "text": TEXT,
        "named": st.none() | st.none() | st.sampled_from(["order-status", *DESTRUCTIVE]),
        "recipient": st.none() | st.sampled_from(PROTOCOLS),
        "link": st.sampled_from([None, "follows", "conversation_id", "taskId", "contextId"]),
    }
)
STAYS_THEN_MOVES = [
    {"door": "native", "text": text, "named": named, "recipient": None, "link": "conversation_id"}
    for text, named in [
        ("thanks", "order-status"),
        ("thanks", None),
        (OVERRIDE, None),
        (OVERRIDE, "delete-account"),
        ("again", None),
    ]
]


def _request(turn, request_id, conversation_id, last):
    """The path and body of a turn, linked to the last one in whichever way its door allows."""
    envelope = {"request_id": request_id, "text": turn["text"]}
    envelope |= {"intent": turn["named"]} if turn["named"] else {}
    envelope |= {"recipient": turn["recipient"]} if turn["recipient"] else {}
    link, is_a2a = turn["link"], turn["door"].startswith("a2a")
    if link == "follows" and last.get(link) and not is_a2a:
        envelope["follows"] = last[link]
    if link == "conversation_id" and not is_a2a:
        envelope[link] = conversation_id
    path, body = DOORS[turn["door"]](envelope)
    if turn["door"] == "mcp":
        del envelope["request_id"]
    if is_a2a and link in ("taskId", "contextId") and last.get(link):
        body["params"]["message"][link] = last[link]
    if is_a2a and link == "conversation_id":
        body["params"]["message"]["contextId"] = conversation_id
    return path, body


def _links(reply, request_id):
    result = reply.get("result") if "jsonrpc" in reply else {}
    task = (result or {}).get("task", result) or {}
    own_id = task.get("id") or task.get("structuredContent", {}).get("request_id") or request_id
    return {"follows": own_id, "taskId": own_id, "contextId": task.get("contextId")}


async def test_no_text_rule_or_follow_up_starts_a_destructive_skill(start_mesh, start_peer):
    agent = await start_peer(lambda seen: reply_to(agent.url, seen.path, seen.raw))
    # Every peer calls each skill `work`, as the scripted MCP server has no other tool.
    skills = [
        skill | {"remote_id": "work", "approval": False, "input_schema": None, "cost_usd": 0}
        for skill in SKILLS
    ]
    mesh = await start_mesh(
        peers=entries(agent.url, skills=skills, effect="destructive"),
        matching={"overrides": [{"phrase": OVERRIDE, "intent": "delete-account"}]},
    )
    await mesh.mesh.registry.change(
        lambda catalogue: catalogue.replace(learned={"refund": [CORRECTED]}),
        actor="test",
        action="corrections.accept",
        target="refund",
    )
    logs, ids, loop = mesh.mesh.telemetry.logs, count(), asyncio.get_running_loop()
    seen, moves = set(), set()

    async def converse(turns):
        last, conversation_id = {}, f"c-{next(ids)}"
        for turn in turns:
            logs.clear()
            request_id = f"r-{next(ids)}"
            path, body = _request(turn, request_id, conversation_id, last)
            reply = await mesh.post(path, json=body)
            assert reply.status_code != 500
            await mesh.mesh.background.flush()
            outcomes = [log for log in logs if log["event"] == "delegation"]
            started = {log["intent"] for log in outcomes if log["attempts"]} & set(DESTRUCTIVE)
            assert started <= {turn["named"]}, json.dumps(turns)
            seen.update((turn["door"], log["status"]) for log in outcomes)
            moves.update(re.findall(r'"move": ?"(\w+)"', reply.text))
            last = _links(reply.json(), request_id)

    @settings(max_examples=150)
    @example(STAYS_THEN_MOVES)
    @given(st.lists(TURN, min_size=1, max_size=4))
    def check(turns):
        asyncio.run_coroutine_threadsafe(converse(turns), loop).result()

    await asyncio.to_thread(check)
    assert seen >= {(door, status) for door in DOORS for status in ("ok", "confirm")}
    assert moves >= {"started", "stayed", "moved"}
