import re

import pytest
from playwright.async_api import expect

from tests.console.steps import button, row, visit
from tests.support.meshes import peer
from tests.support.peers import status

pytestmark = pytest.mark.browser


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
