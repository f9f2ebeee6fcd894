"""Work as it runs, and answers that ask something of the caller."""

import pytest
from playwright.async_api import expect

from tests.console.steps import button, card
from tests.effects.shop import ran, shop_peer
from tests.running.helpers import FedPeer
from tests.support.meshes import peer

pytestmark = pytest.mark.browser


async def test_output_shows_as_it_comes_and_after_a_reload_and_can_be_cancelled(
    page, start_mesh, cleanup
):
    writer = await FedPeer().start()
    cleanup.push_async_callback(writer.stop)
    client = await start_mesh(peers=[peer("writer", writer)])
    answer = card(page, "Answer")
    await page.goto(f"{client.url}/mesh#/route?intent=work")
    await button(page, "Send it").click()
    writer.say("Once ")
    writer.emit("progress", {"message": "Drafting", "fraction": 0.4})
    await expect(answer).to_contain_text("Once Drafting40%")
    await page.reload()
    writer.say("upon")
    await expect(answer.locator("pre")).to_have_text("Once upon")
    await button(page, "Cancel it").press("Enter")
    await expect(answer).to_contain_text("not a whole answer")
    await writer.was_hung_up_on()
    assert len(writer.calls) == 1


async def test_a_form_a_pick_and_a_reply_make_one_thread(page, start_mesh, start_peer):
    shop = await start_peer(
        {"status": "ok", "result": {"state": "input-required", "question": "Sure?"}}
    )
    entry = shop_peer(shop)
    properties = {
        "reason": {"type": "string"},
        "account": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "when": {"$ref": "#/$defs/When"},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"When": {"enum": ["now", 7]}}}
    entry["skills"] = [{"id": "close", "examples": ["close my account"], "input_schema": schema}]
    client = await start_mesh(peers=[entry], history={"payloads": True})
    await page.goto(f"{client.url}/mesh#/route?intent=close+my+account")
    await page.get_by_label("Reason").fill("42")
    await page.get_by_label("When").select_option("7")
    await page.get_by_label("Account").fill("mine")
    await button(page, "Send it").press("Enter")
    await expect(page.locator(".verdict")).to_contain_text("asked to confirm")
    await button(page, "Run close").press("Enter")
    await expect(card(page, "Answer")).to_contain_text("Nothing was sent")
    await page.get_by_label("Account").fill("12345678901234567890")
    await button(page, "Send it").press("Enter")
    await expect(card(page, "Answer")).to_contain_text("Nothing ran")
    assert shop.calls == []
    await button(page, "Run close").press("Enter")
    await expect(card(page, "Answer")).to_contain_text("Needs an answer")
    sent = {"reason": "42", "when": 7, "account": 12345678901234567890}
    assert shop.calls[0].json["payload"] == sent

    shop.behaviour = {"status": "ok", "result": "It is closed."}
    await page.get_by_label("Your answer").fill("quite sure")
    await page.keyboard.press("Enter")
    await expect(card(page, "Answer").last).to_contain_text("It is closed.")
    await expect(page.get_by_label("Next message")).to_be_focused()
    assert ran(shop) == ["close", "close"]

    await page.goto(f"{client.url}/mesh#/history")
    await page.get_by_role("link", name="turn 3").click()
    turns = ["Nothing ran", "Sure?", "It is closed."]
    await expect(page.locator(".thread .replied")).to_contain_text(turns)
