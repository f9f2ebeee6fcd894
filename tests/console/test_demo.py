"""The operator's questions, asked of the demo."""

import asyncio

import pytest
from playwright.async_api import expect

from intentmesh.demo.tour import demo_mesh
from tests.console.steps import button, row

pytestmark = pytest.mark.browser


async def test_the_demo_has_an_answer_to_each_question(page, cleanup):
    demo = await cleanup.enter_async_context(demo_mesh(0))
    await demo.add_problem_peers()
    cleanup.callback(asyncio.create_task(demo.send_traffic()).cancel)
    await page.goto(f"{demo.url}/mesh")
    await button(page, "convert-units").click()
    await button(page, "Send it").click()
    await expect(page.locator(".answer pre")).to_contain_text("16.093")

    await page.goto(f"{demo.url}/mesh#/peers")
    await expect(page.locator("tbody tr").first).to_contain_text("Calls failing")
    await button(page, "Approve: units-north").press("Enter")
    await expect(button(page, "units-north")).to_be_focused()
    await button(page, "translator").click()
    await expect(page.get_by_role("dialog")).to_contain_text("licence has expired")

    await page.goto(f"{demo.url}/mesh#/spend")
    for caller in ("planner", "support-bot", "reporter"):
        await expect(row(page, caller)).to_be_visible()
