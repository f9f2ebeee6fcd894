import pytest
from playwright.async_api import expect

from tests.console.steps import button, card, row, sign_in
from tests.support.meshes import caller, peer, token_of

pytestmark = pytest.mark.browser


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
    await page.clock.run_for(30_000)
    await expect(page.get_by_role("alert")).to_contain_text("Not up to date")
    await page.set_viewport_size({"width": 390, "height": 800})
    await expect(page.get_by_text("30% of $1.00")).to_be_visible()
    await card(page, "By caller").get_by_role("link", name="big").click()
    await expect(page.locator("main button.name")).to_have_text(["work"] * 3)
