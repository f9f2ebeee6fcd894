import re

import pytest
from playwright.async_api import expect

from tests.a2a.scripted import agent
from tests.console.steps import button, card, row, visit
from tests.support.meshes import peer
from tests.support.peers import status

pytestmark = pytest.mark.browser

LONG_ID = "translation-service-production-europe-west-replica-17"


async def test_peers_shows_what_is_broken_and_why_and_steers_it(page, start_mesh, start_peer):
    good, bad = await start_peer(), await start_peer(status(500, "The disk is full."))
    client = await start_mesh(
        peers=[
            *(peer(f"calm-{n}", good) for n in range(58)),
            peer(LONG_ID, good),
            peer("wreck", bad),
        ],
        router={"breaker": {"failures": 1, "open_s": 3600}},
    )
    await client.delegate(recipient="wreck")
    await page.goto(f"{client.url}/mesh#/peers")
    first = page.locator("tbody tr").first
    await expect(first).to_contain_text(re.compile("wreck.*The disk is full.*Breaker (half )?open"))
    await expect(first.get_by_role("img")).to_have_count(2)
    await expect(page.get_by_text("50 of 60")).to_be_visible()

    # A second click at the same place, where another row has arrived, does nothing.
    place = await button(page, "Drain: calm-3").bounding_box()
    for _ in range(2):
        await page.mouse.click(place["x"] + 10, place["y"] + 10)
        await expect(button(page, "Resume: calm-3")).to_be_visible()
    await button(page, "Undo").click()
    await expect(button(page, "Drain: calm-3")).to_be_visible()
    changed = [entry["target"] for entry in (await client.get("/v1/audit")).json()["entries"]]
    assert changed == ["calm-3", "calm-3", "config"]

    await button(page, "Show more").press("Enter")
    await expect(page.locator("tbody tr")).to_have_count(60)
    await page.set_viewport_size({"width": 390, "height": 800})
    await row(page, LONG_ID).scroll_into_view_if_needed()
    await expect(button(page, LONG_ID).get_by_text("replica-17")).to_be_in_viewport(ratio=0.95)

    await page.get_by_role("searchbox").fill("wreck")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await button(page, "wreck").press("Enter")
    panel = page.get_by_role("dialog")
    await button(panel, "Reset breaker: wreck").press("Enter")
    await expect(panel.get_by_text("Closed", exact=True)).to_be_visible()
    await button(panel, "Drain: wreck").press("Enter")
    await expect(button(panel, "Resume: wreck")).to_be_focused()
    message = page.get_by_role("status").filter(has_text="gets no new work")
    await expect(message).to_be_in_viewport(ratio=1)
    assert (await message.bounding_box())["height"] < 60
    await panel.get_by_label("Trust").select_option("denied")
    await button(panel, "Set").click()
    await button(page, "Set trust").click()
    await expect(page.get_by_text("wreck is now denied")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(button(page, "wreck")).to_be_focused()

    await visit(page, "Audit")
    await page.get_by_label("Target").fill("wreck")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody tr").first).to_contain_text(re.compile("local.*denied"))


async def test_an_empty_mesh_leads_to_a_first_peer_and_its_skills(page, start_mesh, start_peer):
    at = await start_peer()
    at.behaviour = agent(at)
    client = await start_mesh()
    await page.goto(f"{client.url}/mesh#/skills")
    await page.get_by_role("link", name="Add a peer").click()
    await page.get_by_label("Its address").fill("url: [oops")
    await button(page, "Add").click()
    await expect(page.get_by_role("alert")).to_contain_text("of the entry")
    await page.get_by_label("Its address").fill(at.url)
    await page.get_by_label("Id", exact=True).fill("first")
    await page.keyboard.press("Enter")
    await expect(card(page, "Skills")).to_contain_text("work")
    await button(page, "Approve: first").press("Enter")
    await expect(page.get_by_text("first is approved")).to_be_visible()

    await card(page, "Skills").get_by_role("link", name="work").click()
    await row(card(page, "Peers"), "No calls yet").get_by_role("link", name="first").click()
    await button(page, "Remove: first").press("Enter")
    await button(page, "Remove it").press("Enter")
    await expect(page.get_by_text("No peers yet")).to_be_visible()
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_a_second_click_does_not_reach_what_a_message_or_a_dialog_covered(
    page, start_mesh, start_peer
):
    agent = await start_peer()
    client = await start_mesh(peers=[peer("a", agent), peer("b", agent)])
    await page.goto(f"{client.url}/mesh#/peers")

    async def click_twice_over_drain(covering):
        """Move a button, with its dialog, over the Drain button of b, and click there twice."""
        start, end = await covering.bounding_box(), await button(page, "Drain: b").bounding_box()
        shift = f"{end['x'] - start['x']}px {end['y'] - start['y']}px"
        await covering.evaluate(
            "(button, shift) => button.closest('dialog, .toast').style.translate = shift", shift
        )
        for _ in range(2):
            await page.mouse.click(end["x"] + 10, end["y"] + 10)
        await expect(covering).to_have_count(0)

    await expect(button(page, "Drain: b")).to_be_visible()
    await button(page, "Add a peer").press("Enter")
    await click_twice_over_drain(button(page, "Cancel"))
    await button(page, "Drain: a").press("Enter")
    await expect(button(page, "Resume: a")).to_be_enabled()
    await click_twice_over_drain(button(page, "Undo"))
    await expect(button(page, "Drain: a")).to_be_visible()
    changed = [entry["target"] for entry in (await client.get("/v1/audit")).json()["entries"]]
    assert changed == ["a", "a", "config"]
