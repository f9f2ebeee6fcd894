"""The whole mesh in one process, on the embedded store or on a stack's."""

import asyncio
import gc
import logging
import shutil
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import uvicorn
from starlette.responses import Response
from starlette.types import ASGIApp

import intentmesh.net.pool  # noqa: F401  (so that importing it is not timed as a peer's latency)
from intentmesh.admin.backlogs import measure_backlogs
from intentmesh.admin.readiness import check_ready
from intentmesh.api.access import is_loopback
from intentmesh.api.app import create_app
from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh.hosts.serve.background import BackgroundWorker
from intentmesh.hosts.serve.backup import finish_restore
from intentmesh.hosts.serve.inbound import BoundedHttp
from intentmesh.hosts.serve.served_config import ServedConfig
from intentmesh.hosts.serve.state import check_key, open_mesh
from intentmesh.hosts.serve.telemetry import LibraryLogs, ServerTelemetry
from intentmesh.hosts.serve.tracing import open_tracer
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.model.errors import invalid

# Longer than the idle time of clients and load balancers, so that they close first.
KEEP_ALIVE_S = 75
# Collect garbage less often than by default, which rescans the calls in flight again and again.
GC_AFTER_OBJECTS = 20_000
LEAST_FREE_BYTES = 1024 * 1024
PROBE_BYTES = 64 * 1024  # about what the writes of one keyed call add to the state's log


class Running(NamedTuple):
    url: str
    mesh: Mesh


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to `serve`, which drains jobs as well as requests."""
        yield


def bound(host: str = "127.0.0.1", port: int = 0) -> socket.socket:
    """Bind a socket, without yet accepting connections on it."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        sock.bind((host, port))
    except OSError as error:
        sock.close()
        message = f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        raise invalid("cannot_listen", message) from error
    return sock


@asynccontextmanager
async def listening(app: ASGIApp, sock: socket.socket | None = None) -> AsyncIterator[str]:
    """Serve an app and give its address. Leaving waits for the requests in progress."""
    sock = sock or bound()
    host, port = sock.getsockname()[:2]
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=BoundedHttp,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=KEEP_ALIVE_S,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([sock]))
    try:
        while not (server.started or serving.done()):
            await asyncio.sleep(0)
        if serving.done():
            serving.result()
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        server.should_exit = True
        await serving


def _metrics(telemetry: ServerTelemetry) -> Endpoint:
    async def metrics(request: ApiRequest) -> Response:
        from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

        with suppress(StoreUnavailable):  # the other metrics matter most at such a time
            await measure_backlogs(request.mesh)
        return Response(generate_latest(telemetry), media_type=CONTENT_TYPE_LATEST)

    return Endpoint("GET", "/metrics", metrics, access="operator")


def _readiness(state: Path | StackSettings) -> Endpoint:
    async def ready(request: ApiRequest) -> object:
        if isinstance(state, StackSettings):
            await check_ready(request.mesh)
            return {"status": "ok"}
        # Ask the disk too. The state file reuses its space, so some writes succeed on a full one.
        if shutil.disk_usage(state.parent).free < LEAST_FREE_BYTES:
            raise StoreUnavailable(f"The disk that holds {state} is full.")
        await check_ready(request.mesh, probe_bytes=PROBE_BYTES)
        return {"status": "ok"}

    return Endpoint("GET", "/readyz", ready, access="public")


@asynccontextmanager
async def running(
    config: Path | None,
    state: Path | StackSettings,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    log_level: str = "info",
    new_key: bool = False,
) -> AsyncIterator[Running]:
    """Start the mesh. Without `config` it serves the catalogue that `state` already holds."""
    served = ServedConfig(config, state if isinstance(state, Path) else None)
    file = await served.read()
    if isinstance(state, Path):
        telemetry = ServerTelemetry(log_level)
        mesh = open_mesh(state, telemetry)
    else:
        telemetry = ServerTelemetry(log_level, state.event_bus)
        mesh = state.open_mesh(telemetry)
    mesh.tracer = tracer = open_tracer(telemetry)
    try:
        # A stack is never open: with no callers it lets no one in, as its functions do.
        callers = (file or (await mesh.registry.current()).catalogue).callers
        has_callers = bool(callers) or isinstance(state, StackSettings)
        if not (has_callers or is_loopback(host)):
            message = (
                f"With no `callers` the mesh is open, so it listens on loopback only, not {host}. "
                "Add callers to mesh.yaml: `intentmesh token` makes a token."
            )
            raise invalid("open_mesh", message)
        # A mesh that starts with callers never becomes open, whatever is applied later.
        app = create_app(mesh, [_metrics(telemetry), _readiness(state)], may_open=not has_callers)
        worker = BackgroundWorker(mesh, served)
        with bound(host, port) as sock:  # bind first, so that a failed start changes nothing
            if isinstance(state, Path):
                await check_key(mesh, new_key=new_key)
                await finish_restore(mesh)
            await served.start(mesh, file, needs_callers=has_callers)
            snapshot = await mesh.registry.current()
            if snapshot.catalogue.matching.semantic:  # loading a model is too slow for a request
                await mesh.matcher.warm(snapshot.catalogue, snapshot.index)
            try:
                async with listening(app, sock) as url:
                    worker.start()
                    try:
                        yield Running(url, mesh)
                    finally:  # before the wait for the requests in progress
                        mesh.stopping = True
            finally:
                await worker.stop()
            await worker.count_last_calls()
    finally:
        served.stop()
        await mesh.close()
        if tracer:
            await tracer.close()
        telemetry.close()


async def until_signalled() -> None:
    """Wait for Ctrl-C, SIGTERM or SIGHUP. Another of the first two then ends the process."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signals = (signal.SIGINT, signal.SIGTERM)
    # A closing terminal may send SIGHUP twice, and under `nohup` it must stay ignored.
    hears_hang_up = sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    for number in (*signals, signal.SIGHUP) if hears_hang_up else signals:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    await stop.wait()
    for number in signals:
        signal.signal(number, signal.SIG_DFL)


def _allow_many_sockets() -> None:
    if sys.platform != "win32":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # macOS reports a limit that it will not grant
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def serve(
    config: Path | None,
    state: Path | StackSettings,
    *,
    host: str,
    port: int,
    log_level: str = "info",
    new_key: bool = False,
    on_ready: Callable[[Running], None],
) -> None:
    """Run until a signal, then finish the calls and jobs in progress."""

    async def main() -> None:
        async with running(
            config, state, host=host, port=port, log_level=log_level, new_key=new_key
        ) as started:
            logging.getLogger().addHandler(LibraryLogs(started.mesh.telemetry))
            gc.freeze()  # never scan start-up's objects again, as they are never freed
            gc.set_threshold(GC_AFTER_OBJECTS)
            gc.enable()
            stopped = asyncio.create_task(until_signalled())
            await asyncio.sleep(0)
            on_ready(started)
            await stopped

    _allow_many_sockets()
    gc.disable()
    with asyncio.Runner(
        loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()
    ) as runner:
        runner.run(main())
