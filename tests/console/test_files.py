import re
from importlib.resources import files

from tests.support.meshes import caller

SOURCES = files("intentmesh") / "console"


async def test_the_page_and_its_files_need_no_token_and_carry_the_policy(start_mesh):
    client = await start_mesh(callers=[caller("ops", role="operator")])
    for path in ("/mesh", "/mesh/"):
        page = await client.get(path)
        policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "require-trusted-types-for 'script'" in policy
        assert "unsafe" not in policy
        addresses = re.findall(r'(?:src|href)="([^"]+)"', page.text)
        assert addresses
        for address in addresses:
            file = await client.get(page.url.join(address))
            assert file.text == (SOURCES / re.sub(r"^(mesh/)?\w+/", "", address)).read_text()
            assert file.headers["Content-Security-Policy"] == policy
            assert "immutable" in file.headers["Cache-Control"]


async def test_nothing_but_this_releases_files_is_served(start_mesh):
    client = await start_mesh()
    folder = re.search(r'src="(mesh/\w+)/app.js"', (await client.get("/mesh")).text)[1]
    for name in ("missing.js", "index.html", "..%2Fserver.py", "%2E%2E"):
        assert (await client.get(f"/{folder}/{name}")).status_code == 404
    assert (await client.get("/mesh/older/app.js")).status_code == 404
