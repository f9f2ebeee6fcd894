"""The console on a stack: the real handlers on moto, behind a stand-in for API Gateway's stage."""

# ruff: noqa: F811  # a test names the fixtures that are imported here

import asyncio
import base64
import json
import re
import time

import pytest
from playwright.async_api import expect
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Router

from intentmesh.hosts.serve.server import listening
from tests.aws.conftest import fresh  # noqa: F401
from tests.aws.functions import api_event, gateway_target
from tests.console.steps import button, card, explain, row, sign_in, visit
from tests.history.records import ended, running, store
from tests.mcp_protocol.test_sign_in import issuer  # noqa: F401
from tests.support.aws import aws, moto  # noqa: F401
from tests.support.meshes import caller, peer, token_of


async def test_lambda_serves_the_page_and_its_files(fresh):
    for path, folder in (("/mesh", "/"), ("/mesh/", "/mesh/")):
        page = await fresh.http("GET", path)
        assert "script-src 'self'" in page.headers["Content-Security-Policy"]
        script = await fresh.http("GET", folder + re.search(r'src="([^"]+app.js)"', page.text)[1])
        assert script.headers["Content-Type"].startswith("text/javascript")
        assert "operator’s" in script.text


@pytest.fixture
async def stage(fresh, cleanup):
    """The URL of a stage that sends each request to the function that the template names."""
    one_at_a_time = asyncio.Lock()  # so that each AWS call is checked against its own function

    async def gateway(scope, receive, send):
        request = Request(scope, receive)
        path, body = scope["path"].removeprefix("/live"), await request.body()
        event = api_event(request.method, f"{path}?{request.url.query}") | {
            "headers": dict(request.headers),
            "multiValueHeaders": {name: [value] for name, value in request.headers.items()},
            "body": base64.b64encode(body).decode() or None,
            "isBase64Encoded": bool(body),
        }
        async with one_at_a_time:
            reply = await fresh.invoke(gateway_target(request.method, path), event)
        content = base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"]
        await Response(content, reply["statusCode"], reply["headers"])(scope, receive, send)

    return await cleanup.enter_async_context(listening(Router([Mount("/live", gateway)]))) + "/live"


@pytest.mark.browser
async def test_an_operator_signs_in_by_oidc_sends_once_and_opens_each_view(
    stage, page, fresh, start_peer, issuer
):
    agent = await start_peer({"status": "ok", "result": "Bonjour"})
    await fresh.apply(
        {
            "peers": [peer("translator", agent, "translate")],
            "identity": {"oidc": issuer.settings()},
            "callers": [
                {"id": "ops", "oidc_claims": {"groups": "ops"}, "role": "operator"},
                {"id": "staff", "oidc_claims": {"groups": "staff"}},
            ],
        }
    )
    await page.goto(f"{stage}/mesh")
    await sign_in(page, issuer.token("bob", groups=["staff"]))
    await expect(page.get_by_role("alert")).to_contain_text("not an operator")
    await sign_in(page, issuer.token("ada", groups=["ops"]))
    await explain(page, "translate")
    await button(page, "Send it").press("Enter")
    await expect(card(page, "Answer")).to_contain_text("Bonjour")
    await button(page, "Send it").press("Enter")
    await expect(card(page, "Answer")).to_contain_text("did not run again")
    assert len(agent.calls) == 1

    await visit(page, "History")
    await button(page, "translate").click()
    await expect(row(card(page, "Attempts"), "translator")).to_contain_text("OK")
    await page.keyboard.press("Escape")
    for link in await page.get_by_role("navigation").get_by_role("link").all():
        await link.click()
        await expect(link).to_have_attribute("aria-current", "page")
        await expect(page.get_by_role("heading", level=1)).to_be_visible()
        await expect(page.locator("main .loading")).to_have_count(0)
        await expect(page.get_by_text("could not be loaded")).to_have_count(0)


@pytest.mark.browser
async def test_a_search_that_the_store_cuts_short_is_never_shown_as_empty(
    stage, page, fresh, monkeypatch
):
    await fresh.apply({"callers": [caller("ops", role="operator")]})
    mesh, now = fresh.settings.open_mesh(), time.time()
    recent = [ended(f"r{n}", now - n) for n in range(24)]
    await store(mesh, *recent, running("crashed", now - 500, intent="charge"))
    await mesh.close()

    def three_at_a_time(request, forward):
        """DynamoDB ends a page at 1 MB, whatever was asked for."""
        if request.operation != "Query" or request.json.get("IndexName") != "by_time":
            return forward()
        return forward(json.dumps(request.json | {"Limit": 3}).encode())

    fresh.moto.intercept = three_at_a_time
    monkeypatch.setattr("intentmesh.storage.dynamodb.SEARCHED", 12)
    await page.goto(f"{stage}/mesh#/history?status=unknown")
    await sign_in(page, token_of("ops"))
    footer = page.locator("main footer")
    await expect(footer).to_contain_text("None found so far, back to")
    while not await row(page, "crashed").count():
        await expect(page.get_by_text("Nothing to settle")).to_have_count(0)
        before = await footer.inner_text()
        await button(page, "Show older").press("Enter")
        await expect(page.locator("main footer", has_text=before.splitlines()[0])).to_have_count(0)

    await button(page, "charge").click()
    await button(page, "It ran").press("Enter")
    await button(page, "Settle as done").press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text("settled by ops")
