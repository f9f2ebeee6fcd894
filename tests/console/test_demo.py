"""The operator's work, done in the demo."""

import pytest
from playwright.async_api import expect

from intentmesh.demo import staying
from intentmesh.demo.tour import demo_mesh
from tests.console.steps import button, card, row, sign_in, visit

pytestmark = pytest.mark.browser


async def test_the_demos_inbox_can_be_emptied(page, cleanup):
    demo = await cleanup.enter_async_context(demo_mesh(0))
    await staying.add_peers(demo)
    await staying.fill_inbox(demo)
    await demo.delegate(intent="translate")
    await page.goto(f"{demo.url}/mesh#/peers")
    await sign_in(page, demo.tokens["ops"])
    count = page.get_by_role("navigation").locator(".count")
    await expect(count).to_have_text("5")
    await expect(row(page, "translator")).to_contain_text("licence has expired")
    await expect(row(page, "translator")).to_contain_text("Last call failed")
    await expect(row(card(page, "Backlogs"), "archive-ticket")).to_contain_text("Peer drained")

    await visit(page, "Skills")
    await page.get_by_role("searchbox").fill("give the customer their money back")
    await expect(page.locator("tbody tr")).to_contain_text(["DestructiveApproval"])
    await button(page, "refund").click()
    await expect(card(page, "Input schema")).to_contain_text("amount")
    await page.keyboard.press("Escape")

    await visit(page, "Inbox")
    main = page.get_by_role("main")
    for shown in ('"order": 1042', "how many stones is 90 kg", "99%", "Shared with 2 other peers"):
        await expect(main).to_contain_text(shown)
    await expect(main.locator("ins")).to_contain_text(["0.002", "summarise"])
    for left, presses in [
        ("4", ["Approve: refund", "Run it"]),
        ("3", ["It did not run", "Settle as not done"]),
        ("2", ["Reject: units-north"]),
        ("1", ["Approve: wordsmith"]),
    ]:
        for name in presses:
            await button(page, name).press("Enter")
        await expect(count).to_have_text(left)
    await button(page, "Accept").press("Enter")
    await expect(main).to_contain_text("Nothing waits for you")
    await expect(count).to_be_hidden()
    assert (await demo.send("ops", "GET", "/v1/peers/units-north"))["trust"] == "denied"
