from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from tests.console.steps import button, card, row
from tests.history.records import ended, running, store
from tests.support.meshes import peer
from tests.support.peers import HANG, RESET, status

pytestmark = pytest.mark.browser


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
    await button(panel, "It ran").press("Enter")
    await button(page, "Cancel").click()
    movable_clock.advance(16 * 60)
    await button(panel, "It did not run").press("Enter")
    await button(page, "Settle as not done").press("Enter")
    await expect(panel).to_contain_text("settled by local")
    await expect(panel).to_contain_text("Was unknownsilent: ")
    await expect(panel).not_to_contain_text("16 min")
    await button(panel, "Close").click()
    await button(page, "charge").click()
    await button(panel, "It ran").press("Enter")
    await button(page, "Settle as done").press("Enter")
    await expect(page.get_by_text("Nothing to settle")).to_be_attached()
    assert (await client.outcome("r"))["error"]["code"] == "settled_not_done"
    assert (await client.outcome("crashed"))["status"] == "ok"


async def test_history_finds_a_call_gives_its_causes_and_stays_fresh_on_a_phone(
    page, start_mesh, start_peer, movable_clock
):
    broken, good = await start_peer(status(500, "The disk is full")), await start_peer()
    peers = [
        peer("broken", broken, "sum", idempotent=True, quality=1),
        peer("good", good, "sum", idempotent=True, quality=0.5),
        peer("slow", await start_peer(HANG), "report"),
    ]
    client = await start_mesh(peers=peers, router={"selection": "best"})
    then = movable_clock.now() - 7200
    await store(client.mesh, ended("earlier", then, intent="sum"))
    await client.delegate(intent="sum", request_id="failed-over")
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.clock.install()
    await page.goto(f"{client.url}/mesh#/history?intent=sum")
    await button(row(page, "failed-over"), "sum").click()
    panel = page.get_by_role("dialog")
    await expect(row(card(page, "Attempts"), "broken")).to_contain_text("The disk is full")
    await expect(row(card(page, "Candidates"), "good").get_by_text("0.50")).to_be_visible()
    await page.keyboard.press("Escape")
    minute = f"{datetime.fromtimestamp(then, UTC).astimezone():%Y-%m-%dT%H:%M}"
    for end in ("From", "To"):
        await page.get_by_label(end, exact=True).fill(minute)
    await button(page, "Filter").click()
    await expect(page.locator("main tbody code")).to_have_text(["earlier"])

    await button(page, "Unknown outcomes").click()
    await expect(page.get_by_text("Nothing to settle")).to_be_visible()
    await store(client.mesh, running("crashed", then))
    await page.clock.run_for(30_000)
    await expect(row(page, "crashed")).to_be_visible()

    await client.delegate(intent="report", request_id="long", wait_ms=0)
    await button(page, "Running").click()
    await expect(row(page, "long")).to_contain_text("so far")
    await button(page, "report").click()
    await button(panel, "Cancel it").press("Enter")
    await button(page, "Cancel the call").press("Enter")
    await expect(page.get_by_text("Nothing is running")).to_be_attached()
    assert (await client.outcome("long"))["status"] == "cancelled"
