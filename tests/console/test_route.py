import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.console.steps import button, card, explain, row
from tests.support.meshes import peer
from tests.support.peers import status

pytestmark = pytest.mark.browser


async def test_route_explains_and_sends_a_request_once(page, start_mesh, start_peer):
    busy, good = await start_peer(status(429)), await start_peer()
    client = await start_mesh(
        peers=[
            peer("busy", busy, "translate", quality=1),
            peer("good", good, "translate", quality=0.4, cost_usd="0.002"),
            peer("dear", good, "translate", cost_usd=3),
        ],
        router={"selection": "best"},
    )
    await page.goto(f"{client.url}/mesh")
    await page.get_by_text("Payload, sender").click()
    await page.get_by_label("Payload").fill("{oops")
    await explain(page, "please translate this")
    await expect(page.get_by_role("alert")).to_contain_text("not JSON")
    await page.get_by_label("Payload").fill('{"order": 12345678901234567890}')
    await page.get_by_label("Budget").fill("0.5")
    await page.keyboard.press("Enter")
    await expect(row(card(page, "Matching skills"), "translate")).to_contain_text("Chosen")
    await expect(row(card(page, "Candidates"), "busy")).to_contain_text("100%")
    await expect(row(card(page, "Candidates"), "good").get_by_title("Quality 0.40")).to_be_visible()
    await expect(row(card(page, "Excluded"), "dear")).to_contain_text("$3")
    assert not busy.calls

    await button(page, "Send it").dblclick()
    attempts = card(page, "Answer").locator("tbody tr")
    await expect(attempts).to_contain_text([re.compile("busyBusy"), re.compile("goodOK")])
    await expect(card(page, "Answer").locator("pre")).to_contain_text("12345678901234567890")
    await button(page, "Send it").click()
    await expect(page.get_by_text("did not run again")).to_be_visible()
    assert [seen.json["payload"] for seen in good.calls] == [{"order": 12345678901234567890}]
    await button(page, "Run it again").click()
    await button(page, "Run again").click()
    await expect(page.get_by_text("did not run again")).to_be_hidden()
    await expect(attempts.last).to_contain_text("OK")
    assert len(good.calls) == 2

    await page.get_by_label("Capability or sentence").fill("zebra crossing")
    await button(page, "Explain again").click()
    await expect(page.get_by_text("No skill fits this request")).to_be_visible()
    assert len(good.calls) == 2


async def test_a_slow_answer_neither_blocks_the_next_request_nor_shows_under_it(
    page, start_mesh, start_peer
):
    released = asyncio.Event()

    async def when_released(seen):
        await released.wait()
        return {"status": "ok", "result": "the slow answer"}

    slow = await start_peer(when_released)
    quick = await start_peer({"status": "ok", "result": "the quick answer"})
    client = await start_mesh(peers=[peer("a", slow, "slow"), peer("b", quick, "quick")])
    await page.goto(f"{client.url}/mesh#/route?intent=slow")
    await button(page, "Send it").click()
    await slow.arrived.wait()
    await explain(page, "quick")
    await button(page, "Send it").click()
    await expect(card(page, "Answer")).to_contain_text("the quick answer")
    async with page.expect_response("**/v1/delegate") as late:
        released.set()
    await (await late.value).finished()
    await expect(card(page, "Answer")).to_contain_text("the quick answer")
