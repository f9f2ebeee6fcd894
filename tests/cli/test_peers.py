async def test_a_peer_is_added_with_an_effect(run, start_mesh, start_peer):
    mesh, agent = await start_mesh(), await start_peer()
    options = ["--id", "a", "--skill", "look=Look at the sky", "--trust", "trusted"]
    for effect, answered in (("read", "ok"), ("destructive", "confirm")):
        await run("peers", "add", agent.url, *options, "--effect", effect, "--replace", at=mesh)
        assert (await mesh.delegate(text="look at the sky")).json()["status"] == answered
