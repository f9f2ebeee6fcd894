"""Finding things on the page, and the steps that many tests take."""

from playwright.async_api import expect


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def row(scope, text):
    return scope.locator("tbody tr").filter(has_text=text)


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


async def visit(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(view)


async def explain(page, text):
    await page.get_by_label("Capability or sentence").fill(text)
    await page.keyboard.press("Enter")


async def sign_in(page, token):
    await page.get_by_label("token").fill(token)
    await page.keyboard.press("Enter")
