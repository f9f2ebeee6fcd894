"""The workers of `serve`."""

from intentmesh.components.backlog.backlog import Place
from intentmesh.hosts.serve import workers


async def test_a_job_gets_under_way_before_the_next_is_handed_out(start_mesh, monkeypatch):
    mesh, begun = (await start_mesh()).mesh, []

    async def handle(_, body):
        begun.append(body)

    monkeypatch.setattr(workers, "handle_message", handle)
    pool = workers.Workers(mesh, mesh.store.inbox)
    turn = Place("backlog", "1#job").message
    await mesh.dispatcher.deliver(turn)
    assert begun == [turn]
    await pool.finish()
