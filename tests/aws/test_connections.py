"""Connections to AWS that Lambda may have dropped while the function was frozen."""

import time

from aiohttp import web

from intentmesh.aws import calls, clients


async def test_a_connection_is_reused_only_while_it_is_young(monkeypatch, cleanup):
    ports = []

    async def answer(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        return web.json_response({"TableNames": []})

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
    await runner.setup()
    cleanup.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", f"http://127.0.0.1:{runner.addresses[0][1]}")
    clients.choose()
    cleanup.callback(clients.choose)

    start = time.time()
    for seconds in (0, 1, clients.MAX_CONNECTION_AGE_S + 1):
        monkeypatch.setattr(time, "time", lambda now=start + seconds: now)
        await calls.call("dynamodb", lambda client: client.list_tables(), repeatable=False)
    assert ports[0] == ports[1] != ports[2]
