"""Answers that ask something of the caller."""

import pytest
from playwright.async_api import expect

from tests.a2a.scripted import a2a_peer, agent, task
from tests.console.steps import button
from tests.effects.shop import ran, shop_peer

pytestmark = pytest.mark.browser


async def test_a_confirm_offers_its_choices_and_runs_the_one_picked(page, start_mesh, start_peer):
    shop = await start_peer()
    mesh = await start_mesh(peers=[shop_peer(shop)])
    await page.goto(f"{mesh.url}/mesh#/route?intent=cancel+my+order")
    await expect(page.locator(".verdict")).to_contain_text("asked to confirm")
    await button(page, "Send it").click()
    await expect(page.locator(".answer .notice")).to_contain_text("Nothing ran")
    assert shop.calls == []
    await button(page, "Run cancel-order (destructive)").click()
    await expect(page.locator(".answer .badge").first).to_have_text("OK")
    assert ran(shop) == ["cancel-order"]


async def test_a_question_is_not_shown_as_a_success(page, start_mesh, start_peer):
    at = await start_peer()
    at.behaviour = agent(at, send=task("INPUT_REQUIRED", says="Which day?"))
    mesh = await start_mesh(peers=[a2a_peer("a", at)])
    await page.goto(f"{mesh.url}/mesh#/route?intent=work")
    await button(page, "Send it").click()
    await expect(page.get_by_text("Needs an answer")).to_be_visible()
    await expect(page.locator(".answer .notice")).to_contain_text("--follows")
