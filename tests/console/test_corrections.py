import pytest
from playwright.async_api import expect

from tests.console.steps import button, card, row, visit
from tests.support.meshes import peer

pytestmark = pytest.mark.browser


async def test_a_correction_is_decided_once_and_can_be_taken_back(page, start_mesh, start_peer):
    agent = await start_peer()
    client = await start_mesh(
        peers=[peer("a", agent), peer("b", agent, "billing")],
        matching={"overrides": [{"phrase": "sing", "intent": "work"}]},
    )
    for text in ("my money back", "sing to me", "dance"):
        await client.delegate(intent="work", text=text, request_id=text[:2])
        feedback = {"score": 0, "intent": "billing"}
        await client.post(f"/v1/delegations/{text[:2]}/feedback", json=feedback)
    await page.goto(f"{client.url}/mesh#/corrections")
    await button(row(page, "dance"), "Dismiss").dblclick()
    await expect(row(page, "sing to me")).to_contain_text("An override in the config")
    await button(page, "Accept these 2").click()
    await button(page, "Accept them").press("Enter")
    accepted = card(page, "Accepted").locator("tbody tr")
    await expect(accepted).to_have_count(2)
    assert (await client.route(text="my money back")).json()["intent"] == "billing"

    await button(row(page, "my money back"), "Forget").focus()
    await page.keyboard.down("Enter")
    await expect(accepted).to_have_count(1)
    await button(page, "Forget").focus()
    await page.keyboard.down("Enter")  # still held, so this is a repeat
    await page.keyboard.up("Enter")
    await button(page, "Undo").click()
    await expect(accepted).to_have_count(2)

    await visit(page, "Audit")
    await expect(row(page, "corrections.forget")).to_contain_text(
        ["- learned.billing: my money back"]
    )
    await expect(row(page, "corrections.accept")).to_contain_text('sends "sing to me" to work')
    await expect(row(page, "corrections.dismiss")).to_contain_text("proposed.billing: dance")
