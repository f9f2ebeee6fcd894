import asyncio
import re

import pytest
from playwright.async_api import expect
from starlette.routing import Mount, Router

from intentmesh.api.app import create_app
from intentmesh.hosts.serve.server import listening
from tests.history.records import ended, running, store
from tests.support.meshes import as_caller, caller, peer, token_of
from tests.support.peers import RESET, status

pytestmark = pytest.mark.browser

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def row(scope, text):
    return scope.locator("tbody tr").filter(has_text=text)


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


async def visit(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(view)


async def explain(page, text):
    await page.get_by_label("Capability or sentence").fill(text)
    await page.keyboard.press("Enter")


async def sign_in(page, token):
    await page.get_by_label("token").fill(token)
    await page.keyboard.press("Enter")


async def test_an_empty_mesh_explains_each_view_under_a_prefix_by_keyboard(
    page, start_mesh, cleanup
):
    app = create_app((await start_mesh()).mesh, may_open=True)
    url = await cleanup.enter_async_context(listening(Router([Mount("/live", app)])))
    await page.goto(f"{url}/live/mesh")
    await expect(page.get_by_text("No skills yet")).to_be_visible()
    await page.goto(f"{url}/live/mesh/")
    await expect(page.get_by_text("No skills yet")).to_be_visible()
    states = [
        "No peers yet",
        "No delegations yet",
        "No calls in this",
        "No proposals",
        "No changes",
    ]
    for key, state in zip("23456", states, strict=True):
        await page.keyboard.press(key)
        await expect(page.get_by_text(state)).to_be_visible()
    await page.keyboard.press("/")
    await expect(page.get_by_label("Who")).to_be_focused()

    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = await page.evaluate(background)
    await button(page, "Switch between light and dark").click()
    assert await page.evaluate(background) != light


async def test_only_an_operators_token_gets_in_and_it_stays_in_the_tab(page, start_mesh):
    client = await start_mesh(callers=[caller("ops", role="operator"), caller("agent")])
    await page.goto(f"{client.url}/mesh#/audit")
    for token, refusal in [
        ("wrong", "does not know this token"),
        (token_of("agent"), "not an operator"),
        ("wrong’ token", "does not know this token"),
    ]:
        await sign_in(page, token)
        await expect(page.get_by_role("alert")).to_contain_text(refusal)
        assert await page.evaluate("sessionStorage.length") == 0
    await sign_in(page, token_of("ops"))
    await expect(row(page, "apply")).to_be_visible()
    await page.reload()
    await expect(row(page, "apply")).to_be_visible()
    assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    await button(page, "Sign out").click()
    assert await page.evaluate("sessionStorage.length") == 0

    await sign_in(page, token_of("ops"))
    await expect(row(page, "apply")).to_be_visible()
    successor = {"callers": [caller("next", role="operator")]}
    assert (await client.put("/v1/config", json=successor, headers=as_caller("ops"))).is_success
    await button(page, "Filter").click()
    await expect(page.get_by_role("alert")).to_contain_text("Sign in again")
    await expect(page.locator("table")).to_have_count(0)


async def test_route_explains_and_sends_a_request_once(page, start_mesh, start_peer):
    busy, good = await start_peer(status(429)), await start_peer()
    client = await start_mesh(
        peers=[
            peer("busy", busy, "translate", quality=1),
            peer("good", good, "translate", quality=0.4, cost_usd="0.002"),
            peer("dear", good, "translate", cost_usd=3),
        ],
        router={"selection": "best"},
    )
    await page.goto(f"{client.url}/mesh")
    await page.get_by_text("Payload, sender").click()
    await page.get_by_label("Payload").fill("{oops")
    await explain(page, "please translate this")
    await expect(page.get_by_role("alert")).to_contain_text("not JSON")
    await page.get_by_label("Payload").fill('{"order": 12345678901234567890}')
    await page.get_by_label("Budget").fill("0.5")
    await page.keyboard.press("Enter")
    await expect(row(card(page, "Matching skills"), "translate")).to_contain_text("Chosen")
    await expect(row(card(page, "Candidates"), "busy")).to_contain_text("100%")
    await expect(row(card(page, "Candidates"), "good").get_by_title("Quality 0.40")).to_be_visible()
    await expect(row(card(page, "Excluded"), "dear")).to_contain_text("$3")
    assert not busy.calls

    await button(page, "Send it").dblclick()
    attempts = card(page, "Answer").locator("tbody tr")
    await expect(attempts).to_contain_text([re.compile("busyBusy"), re.compile("goodOK")])
    await expect(card(page, "Answer").locator("pre")).to_contain_text("12345678901234567890")
    await button(page, "Send it").click()
    await expect(page.get_by_text("did not run again")).to_be_visible()
    assert [seen.json["payload"] for seen in good.calls] == [{"order": 12345678901234567890}]
    await button(page, "Run it again").click()
    await button(page, "Run again").click()
    await expect(page.get_by_text("did not run again")).to_be_hidden()
    await expect(attempts.last).to_contain_text("OK")
    assert len(good.calls) == 2

    await page.get_by_label("Capability or sentence").fill("zebra crossing")
    await button(page, "Explain again").click()
    await expect(page.get_by_text("No skill fits this request")).to_be_visible()
    assert len(good.calls) == 2


async def test_a_slow_answer_neither_blocks_the_next_request_nor_shows_under_it(
    page, start_mesh, start_peer
):
    released = asyncio.Event()

    async def when_released(seen):
        await released.wait()
        return {"status": "ok", "result": "the slow answer"}

    slow = await start_peer(when_released)
    quick = await start_peer({"status": "ok", "result": "the quick answer"})
    client = await start_mesh(peers=[peer("a", slow, "slow"), peer("b", quick, "quick")])
    await page.goto(f"{client.url}/mesh#/route?intent=slow")
    await button(page, "Send it").click()
    await slow.arrived.wait()
    await explain(page, "quick")
    await button(page, "Send it").click()
    await expect(card(page, "Answer")).to_contain_text("the quick answer")
    async with page.expect_response("**/v1/delegate") as late:
        released.set()
    await (await late.value).finished()
    await expect(card(page, "Answer")).to_contain_text("the quick answer")


async def test_peers_shows_what_is_broken_first_and_steers_it(page, start_mesh, start_peer):
    good, bad = await start_peer(), await start_peer(status(500))
    client = await start_mesh(
        peers=[
            *(peer(f"calm-{n}", good) for n in range(198)),
            peer("newcomer", good, trust="unverified"),
            peer("wreck", bad),
        ],
        router={"breaker": {"failures": 1, "open_s": 3600}},
    )
    await client.delegate(recipient="wreck")
    await page.clock.install()
    await page.goto(f"{client.url}/mesh#/peers")
    await expect(page.locator("tbody tr").first).to_contain_text("wreck")
    await expect(row(page, "wreck")).to_contain_text(re.compile("Breaker (half )?open"))
    await expect(row(page, "wreck").get_by_role("img")).to_have_count(2)
    await expect(page.get_by_text("50 of 200")).to_be_visible()
    await page.get_by_role("button", name="Awaiting approval").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    await button(page, "Approve: newcomer").click()
    await expect(page.get_by_text("No peer matches")).to_be_visible()
    await page.get_by_role("button", name="Awaiting approval").click()

    await page.get_by_role("searchbox").fill("wreck")
    await button(page, "wreck").press("Enter")
    panel = page.get_by_role("dialog")
    await button(panel, "Reset breaker: wreck").click()
    await expect(panel.get_by_text("Closed", exact=True)).to_be_visible()
    await button(panel, "Drain: wreck").press("Enter")
    await expect(button(panel, "Resume: wreck")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(button(panel, "Drain: wreck")).to_be_visible()
    await panel.get_by_label("Trust").select_option("denied")
    await button(panel, "Set").click()
    await button(page, "Set trust").click()
    await expect(panel.get_by_text("Not trusted")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(button(page, "wreck")).to_be_focused()
    assert (await client.get("/v1/peers/wreck")).json()["trust"] == "denied"

    await client.patch("/v1/peers/wreck", json={"drained": True})
    await page.clock.run_for(5000)
    await expect(row(page.get_by_role("main"), "wreck")).to_contain_text("Drained")

    await visit(page, "Audit")
    await page.get_by_label("Target").fill("newcomer")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody tr")).to_have_text(
        [re.compile("local.*provisionally-trusted")]
    )


async def test_history_shows_trees_and_decisions_and_settles_unknowns(
    page, start_mesh, start_peer, movable_clock
):
    client = await start_mesh(peers=[peer("silent", await start_peer(RESET), "refund")])
    now = movable_clock.now()
    await store(
        client.mesh,
        *(ended(f"old{n}", now - 500 - n, intent="filler") for n in range(50)),
        running("crashed", now - 100, intent="charge"),
        ended("top", now - 9, "a", intent="plan"),
        ended("c1", now - 8, "b", intent="search", caller="a", root="top", depth=1),
        ended("c2", now - 7, "c", intent="write", caller="a", root="top", depth=1),
        ended("g", now - 6, "d", intent="fetch", caller="b", root="top", depth=2),
    )
    await client.delegate(intent="refund", request_id="r", payload="private")
    await page.goto(f"{client.url}/mesh#/history")
    skills = page.locator("main button.name")
    order = ["refund", "plan", "search", "fetch", "write", "charge"]
    await expect(skills).to_have_text(order + ["filler"] * 44)
    lefts = [(await button(page, name).bounding_box())["x"] for name in order[1:5]]
    assert lefts[0] < lefts[1] == lefts[3] < lefts[2]
    await button(page, "Show older").click()
    await expect(skills).to_have_count(56)

    await page.get_by_label("Peer", exact=True).fill("d")
    await page.keyboard.press("Enter")
    await expect(skills).to_have_text(["fetch"])
    await page.get_by_role("link", name="nested").click()
    await expect(skills).to_have_text(order[1:5])

    await button(page, "Unknown outcomes").click()
    await expect(skills).to_have_text(["refund", "charge"])
    await button(page, "refund").click()
    panel = page.get_by_role("dialog")
    await expect(row(card(page, "Attempts"), "silent")).to_contain_text("Lost")
    await expect(row(card(page, "Candidates"), "silent")).to_contain_text("Drawn")
    await expect(panel).not_to_contain_text("private")
    await button(panel, "It ran").click()
    await button(page, "Cancel").click()
    await button(panel, "It did not run").click()
    await button(page, "Settle as not done").click()
    await expect(panel).to_contain_text("settled by local")
    await button(panel, "Close").click()
    await button(page, "charge").click()
    await button(panel, "It ran").click()
    await button(page, "Settle as done").click()
    await expect(page.get_by_text("Nothing to settle")).to_be_attached()
    assert (await client.outcome("r"))["error"]["code"] == "settled_not_done"
    assert (await client.outcome("crashed"))["status"] == "ok"


async def test_spend_names_the_spender_and_recovers_from_a_failure(page, start_mesh, start_peer):
    agent = await start_peer()
    client = await start_mesh(
        peers=[peer("dear", agent, cost_usd="0.1"), peer("cheap", agent, cost_usd="0.000001")],
        callers=[caller("ops", role="operator"), caller("big", budget_usd_per_day=1)],
    )
    for _ in range(3):
        await client.delegate("big", recipient="dear")
    await client.delegate("ops", recipient="cheap")
    await page.clock.install()
    await page.route("**/v1/usage*", lambda route: route.abort())
    await page.goto(f"{client.url}/mesh#/spend")
    await sign_in(page, token_of("ops"))
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await page.unroute_all()
    await button(page, "Try again").click()
    await expect(page.get_by_title("$0.300001")).to_be_visible()
    await expect(row(card(page, "By caller"), "big")).to_contain_text("75%30% of $1.00")
    await expect(row(card(page, "By peer"), "cheap")).to_contain_text("$0.000001")

    await page.route("**/v1/usage*", lambda route: route.abort())
    await page.clock.run_for(5000)
    await expect(page.get_by_role("alert")).to_contain_text("not up to date")
    await card(page, "By caller").get_by_role("link", name="big").click()
    await expect(page.locator("main button.name")).to_have_text(["work"] * 3)


async def test_a_correction_is_accepted_dismissed_or_forgotten(page, start_mesh, start_peer):
    agent = await start_peer()
    client = await start_mesh(peers=[peer("a", agent), peer("b", agent, "billing")])
    for text in ("my money back", "sing to me"):
        await client.delegate(intent="work", text=text, request_id=text[:2])
        feedback = {"score": 0, "intent": "billing"}
        await client.post(f"/v1/delegations/{text[:2]}/feedback", json=feedback)
    await page.goto(f"{client.url}/mesh#/corrections")
    await button(row(page, "sing to me"), "Dismiss").dblclick()
    await expect(row(page, "sing to me")).to_have_count(0)
    await button(row(page, "my money back"), "Accept").click()
    await expect(row(card(page, "Accepted"), "my money back")).to_contain_text("billing")
    assert (await client.route(text="my money back")).json()["intent"] == "billing"
    await button(page, "Forget").click()
    await expect(card(page, "Accepted")).to_have_count(0)


async def test_hostile_text_stays_text_and_fits_a_phone(page, start_mesh, start_peer):
    text = HOSTILE + "W" * 120
    agent = await start_peer({"status": "ok", "result": text})
    entry = peer("p" * 128, agent, name=text)
    entry["skills"] = [{"id": "work", "description": text}, {"id": HOSTILE}]
    client = await start_mesh(peers=[entry], history={"payloads": True})
    await client.delegate(intent="work", text=text, payload=text, request_id="r", trace_id=text)
    await client.post("/v1/delegations/r/feedback", json={"score": 0, "intent": HOSTILE})
    agent.behaviour = {"status": "error", "error": text}
    await page.set_viewport_size({"width": 375, "height": 700})

    async def is_inert(scope, shows="<script>document.title=1</script>"):
        await expect(scope).to_contain_text(shows)
        await expect(page.locator("main, dialog").locator("img, script")).to_have_count(0)
        sideways = """[document.documentElement, ...document.querySelectorAll("dialog, .table")]
            .filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.innerText)"""
        assert await page.evaluate(sideways) == []

    main, panel = page.get_by_role("main"), page.get_by_role("dialog")
    await page.goto(f"{client.url}/mesh")
    await is_inert(main)
    await explain(page, HOSTILE)
    await button(page, "Send it").click()
    await is_inert(card(page, "Answer"))
    for view in ("Peers", "History"):
        await visit(page, view)
        await is_inert(main)
        for opener in await main.locator("button.name").all():
            await opener.click()
            await is_inert(panel)
            await page.keyboard.press("Escape")
    await visit(page, "Spend")
    await is_inert(main, entry["id"])
    await visit(page, "Corrections")
    await is_inert(main)
    await button(page, "Accept").click()
    await is_inert(card(page, "Accepted"))
    await visit(page, "Audit")
    await is_inert(main)
    assert await page.title() == "Audit · intentmesh"
