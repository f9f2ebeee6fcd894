import pytest
from playwright.async_api import expect

from tests.console.steps import button, card, row
from tests.support.meshes import peer

pytestmark = pytest.mark.browser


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
