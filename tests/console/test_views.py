from contextlib import suppress
from functools import partial

import pytest
from playwright.async_api import expect
from starlette.routing import Mount, Router

from intentmesh.api.app import create_app
from intentmesh.hosts.serve.server import listening
from tests.console.steps import button, card, explain, row, sign_in, visit
from tests.support.meshes import as_caller, caller, eventually, peer, token_of

pytestmark = pytest.mark.browser


HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


async def test_an_empty_mesh_explains_each_view_under_a_prefix_by_keyboard(
    page, start_mesh, cleanup
):
    app = create_app((await start_mesh()).mesh, may_open=True)
    url = await cleanup.enter_async_context(listening(Router([Mount("/live", app)])))
    await page.goto(f"{url}/live/mesh")
    await expect(page.get_by_text("No skills yet")).to_be_visible()
    await page.goto(f"{url}/live/mesh/")
    await expect(page.get_by_text("No skills yet")).to_be_visible()
    states = ["Nothing waits", "No peers yet", "No skills yet", "No delegations yet"]
    states += ["No calls in this", "No proposals", "No changes"]
    for key, state in zip("2345678", states, strict=True):
        await page.keyboard.press(key)
        await expect(page.get_by_text(state)).to_be_visible()
    await page.keyboard.press("/")
    await expect(page.get_by_label("Who")).to_be_focused()

    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = await page.evaluate(background)
    await button(page, "Switch between light and dark").click()
    assert await page.evaluate(background) != light


async def test_only_an_operators_token_gets_in_and_it_stays_in_the_tab(page, start_mesh):
    client = await start_mesh(callers=[caller("ops", role="operator"), caller("agent")])
    await page.goto(f"{client.url}/mesh#/audit")
    for token, refusal in [
        ("wrong", "does not know this token"),
        (token_of("agent"), "not an operator"),
        ("wrong’ token", "does not know this token"),
    ]:
        await sign_in(page, token)
        await expect(page.get_by_role("alert")).to_contain_text(refusal)
        assert await page.evaluate("sessionStorage.length") == 0
    await sign_in(page, token_of("ops"))
    await expect(row(page, "apply")).to_be_visible()
    await page.reload()
    await expect(row(page, "apply")).to_be_visible()
    assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    await button(page, "Sign out").click()
    assert await page.evaluate("sessionStorage.length") == 0

    await sign_in(page, token_of("ops"))
    await expect(row(page, "apply")).to_be_visible()
    successor = {"callers": [caller("next", role="operator")]}
    assert (await client.put("/v1/config", json=successor, headers=as_caller("ops"))).is_success
    await button(page, "Filter").click()
    await expect(page.get_by_role("alert")).to_contain_text("Sign in again")
    await expect(page.locator("table")).to_have_count(0)


async def test_hostile_text_stays_text_and_fits_a_phone(page, start_mesh, start_peer):
    text = HOSTILE + "W" * 120
    agent = await start_peer({"status": "ok", "result": text})
    entry = peer("p" * 128, agent, name=text)
    entry["skills"] = [{"id": "work", "description": text}, {"id": HOSTILE}]
    client = await start_mesh(peers=[entry], history={"payloads": True})
    await client.delegate(intent="work", text=text, payload=text, request_id="r", trace_id=text)
    await client.post("/v1/delegations/r/feedback", json={"score": 0, "intent": HOSTILE})
    agent.behaviour = {"status": "error", "error": text}
    await page.set_viewport_size({"width": 375, "height": 700})

    async def is_inert(scope, shows="<script>document.title=1</script>"):
        await expect(scope).to_contain_text(shows)
        await expect(page.locator("main, dialog").locator("img, script")).to_have_count(0)
        sideways = """[document.documentElement, ...document.querySelectorAll("dialog, .table")]
            .filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.innerText)"""
        assert await page.evaluate(sideways) == []

    main, panel = page.get_by_role("main"), page.get_by_role("dialog")
    await page.goto(f"{client.url}/mesh")
    await is_inert(main)
    await explain(page, HOSTILE)
    await button(page, "Send it").click()
    await is_inert(card(page, "Answer"))
    for view in ("Peers", "Skills", "History"):
        await visit(page, view)
        await is_inert(main)
        for opener in await main.locator("button.name").all():
            await opener.click()
            await is_inert(panel)
            await page.keyboard.press("Escape")
    await visit(page, "Spend")
    await is_inert(main, entry["id"])
    await visit(page, "Inbox")
    await is_inert(main)
    await visit(page, "Corrections")
    await is_inert(main)
    await button(page, "Accept").click()
    await is_inert(card(page, "Accepted"))
    await visit(page, "Audit")
    await is_inert(main)
    assert await page.title() == "Audit · intentmesh"


async def test_old_data_is_never_shown_as_current(page, start_mesh, start_peer):
    client = await start_mesh(peers=[peer("a", await start_peer()), peer("b", await start_peer())])
    await page.clock.install()
    await page.goto(f"{client.url}/mesh#/peers")
    warning = page.get_by_role("alert").filter(has_text="Not up to date")

    async def refreshes_to(assertion):
        """Move the clock on until a poll has had this effect."""

        async def holds():
            await page.clock.fast_forward(5000)
            with suppress(AssertionError):
                await assertion(timeout=500)
                return True

        await eventually(holds)

    await page.get_by_text("In rotation", exact=True).select_text()
    await client.patch("/v1/peers/a", json={"drained": True})
    await refreshes_to(partial(expect(warning).to_contain_text, "text is selected"))
    await page.evaluate("getSelection().empty()")
    await refreshes_to(expect(button(page, "Resume: a")).to_be_visible)
    await expect(warning).to_have_count(0)

    # While the mesh hangs, one action waits and does not make the next one be dropped.
    hung = []
    await page.route("**/v1/**", lambda route: hung.append(route))
    await button(page, "Resume: a").press("Enter")
    await button(page, "Drain: b").press("Enter")
    await refreshes_to(expect(warning).to_be_visible)
    await expect(button(page, "Drain: b")).to_be_disabled()
    await page.route("**/v1/**", lambda route: route.continue_())
    for route in hung:
        await route.continue_()
    await refreshes_to(expect(button(page, "Resume: b")).to_be_visible)
    await expect(button(page, "Drain: a")).to_be_visible()
    await expect(warning).to_have_count(0)
