import pytest
from playwright.async_api import expect
from starlette.routing import Mount, Router

from intentmesh.api.app import create_app
from intentmesh.hosts.serve.server import listening
from tests.console.steps import button, card, explain, row, sign_in, visit
from tests.support.meshes import as_caller, caller, peer, token_of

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
    states = [
        "No peers yet",
        "No delegations yet",
        "No calls in this",
        "No proposals",
        "No changes",
    ]
    for key, state in zip("23456", states, strict=True):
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
    for view in ("Peers", "History"):
        await visit(page, view)
        await is_inert(main)
        for opener in await main.locator("button.name").all():
            await opener.click()
            await is_inert(panel)
            await page.keyboard.press("Escape")
    await visit(page, "Spend")
    await is_inert(main, entry["id"])
    await visit(page, "Corrections")
    await is_inert(main)
    await button(page, "Accept").click()
    await is_inert(card(page, "Accepted"))
    await visit(page, "Audit")
    await is_inert(main)
    assert await page.title() == "Audit · intentmesh"
