from intentmesh.demo import staying
from intentmesh.demo.tour import demo_mesh


async def test_the_command_line_shows_what_the_console_does(run, cleanup):
    demo = await cleanup.enter_async_context(demo_mesh(0))
    await staying.add_peers(demo)
    await staying.fill_inbox(demo)

    async def shown(*args):
        result = await run(*args, at=demo, INTENTMESH_TOKEN=demo.tokens["ops"])
        assert result.exit_code == 0, result.output
        return result.output

    inbox = await shown("inbox")
    for part in ("refund", "units-north", "wordsmith", "send-invoice", "a weekend"):
        assert part in inbox
    assert "mailer: The connection closed" in await shown("health")
    assert '"keywords":["miles","stones"]' in await shown("peers", "show", "units-north")
    assert "units-north is denied" in await shown("peers", "reject", "units-north")
    assert "Refund an order" in await shown("skills", "--effect", "destructive")
    assert '"amount"' in await shown("skills", "show", "refund")
    assert "today (UTC)" in await shown("spend", "--window", "today")
