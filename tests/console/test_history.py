import pytest
from playwright.async_api import expect

from tests.console.steps import button, card, row
from tests.history.records import ended, running, store
from tests.support.meshes import peer
from tests.support.peers import RESET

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
