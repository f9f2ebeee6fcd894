import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.console.steps import button, card, explain, row, sign_in
from tests.effects.shop import shop_peer
from tests.support.meshes import caller, peer, token_of
from tests.support.peers import RESET, echo, status

pytestmark = pytest.mark.browser

API_FIELDS = re.compile(r"\b(intent|recipient|max_cost_usd|input_schema)\b")


async def test_route_explains_and_sends_a_request_once(page, start_mesh, start_peer):
    busy, good = await start_peer(status(429)), await start_peer()
    client = await start_mesh(
        peers=[
            peer("busy", busy, "translate", quality=1),
            peer("good", good, "translate", quality=0.4, cost_usd="0.002"),
            peer("dear", good, "translate", cost_usd=3),
            peer("else", good, "other"),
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

    await page.get_by_label("Capability or sentence").fill("other")
    await button(page, "Send it").press("Enter")
    await expect(page.get_by_text("for another skill, so it has not been sent")).to_be_visible()
    await page.get_by_label("Capability or sentence").fill("zebra crossing")
    await button(page, "Send it").press("Enter")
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
    released.set()
    await page.go_back()
    await expect(card(page, "Answer")).to_contain_text("the slow answer")
    assert len(slow.calls) == 1


async def test_no_edit_reload_or_lost_reply_runs_work_twice_unasked(page, start_mesh, start_peer):
    agent = await start_peer(RESET)
    client = await start_mesh(peers=[peer("bank", agent, "refund", cost_usd=0.25)])
    payload, answer = page.get_by_label("Payload"), card(page, "Answer")
    await page.goto(f"{client.url}/mesh#/route?intent=refund&payload=%7B%22order%22:1%7D")
    await button(page, "Send it").press("Enter")
    await expect(answer).to_contain_text(re.compile(r"Unknown.*\$0.25"))
    await page.reload()
    await expect(answer).to_contain_text("It may have run")
    for control, edit in [(payload, '{ "order":\n1}\n'), (page.get_by_label("Budget"), "9")]:
        await control.fill(edit)
        async with page.expect_response("**/v1/keys"):
            await button(page, "Send it").press("Enter")
        await expect(answer).to_contain_text("did not run again")
        await expect(answer).not_to_contain_text("$")
    assert len(agent.calls) == 1

    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    agent.behaviour = echo
    await page.route("**/v1/delegate", lose_the_reply)
    await payload.fill('{"order": 2}')
    await button(page, "Run it again").press("Enter")
    await expect(page.get_by_role("alertdialog")).to_contain_text("Nobody knows yet")
    await button(page, "Run again").press("Enter")
    await expect(answer.locator("pre")).to_contain_text('"order": 2')
    assert [seen.json["payload"] for seen in agent.calls] == [{"order": 1}, {"order": 2}]


async def test_an_explanation_is_in_the_address_and_gives_the_real_reason(
    page, start_mesh, start_peer
):
    shop = await start_peer()
    client = await start_mesh(
        peers=[shop_peer(shop), peer("a", shop, "echo"), peer("b", shop, "echo")],
        callers=[
            caller("ops", role="operator"),
            caller("barred", allow=["order-status"]),
            caller("broke", budget_usd_per_day=0.1),
        ],
    )
    verdict, sender = page.locator(".verdict"), page.get_by_label("Send as")
    await page.goto(f"{client.url}/mesh#/route?intent=echo")
    await sign_in(page, token_of("ops"))
    await expect(card(page, "Candidates")).to_contain_text("a and b tie on score")
    await page.get_by_text("Payload, sender").click()
    for who, text, budget, reason in [
        ("", "zebra crossing", "", "No skill fits"),
        ("", "cancel my order", "", "asked to confirm"),
        ("", "cancel-order", "0.01", "over the request’s budget"),
        ("barred", "cancel my order", "", "'barred' may not use"),
        ("broke", "cancel my order", "", "daily budget of 'broke'"),
    ]:
        await sender.select_option(who)
        await page.get_by_label("Budget").fill(budget)
        await explain(page, text)
        await expect(verdict).to_contain_text(reason)
        await expect(page.get_by_role("main")).not_to_contain_text(API_FIELDS)
    await expect(button(page, "Send it")).to_have_count(0)

    await page.reload()
    await expect(verdict).to_contain_text("daily budget of 'broke'")
    await page.go_back()
    await expect(verdict).to_contain_text("'barred' may not use")
    await expect(sender).to_have_value("barred")


async def test_an_old_explanation_does_not_send_a_text_to_another_skill(
    page, start_mesh, start_peer
):
    agent = await start_peer()
    client = await start_mesh(peers=[peer("a", agent, "translate")])
    await page.clock.install()
    await page.goto(f"{client.url}/mesh#/route?intent=please+translate+this+contract")
    await expect(page.locator(".verdict")).to_contain_text(re.compile("translate would.*As of"))
    await client.delete("/v1/peers/a")
    await client.post("/v1/peers", json=peer("b", agent, "translate-contract"))
    await page.clock.fast_forward(60_000)
    await button(page, "Send it").press("Enter")
    await expect(page.get_by_text("for another skill, so it has not been sent")).to_be_visible()
    assert not agent.calls
