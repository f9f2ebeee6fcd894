"""A mesh for generated input. Whatever it is told, it can reach nothing but its own peer."""

import asyncio
import itertools
import os
import threading
from contextlib import AsyncExitStack, contextmanager

import httpx
import pytest

from intentmesh.api.app import create_app
from intentmesh.encoders.base import EncoderFailure
from intentmesh.encoders.model import Model
from intentmesh.hosts.serve.mcp_servers import allow_commands
from intentmesh.hosts.serve.server import listening
from intentmesh.mesh import Mesh
from intentmesh.net.client import HttpFailure
from intentmesh.ports.runtime import Clock, SecretMissing
from intentmesh.ports.transport import Reply, Transport
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.catalogue.catalogue import MeshFile
from tests.robustness import polyglot
from tests.support.meshes import RecordedTelemetry, caller
from tests.support.peers import ScriptedPeer

# For a long run: FUZZ_SCALE=30 pytest tests/robustness --timeout=0
SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
HANG_S = 30


class _NoSecrets:
    async def read(self, ref):
        if ref.token_env == "MADE_UP":
            return "a-made-up-secret"
        raise SecretMissing("This mesh has no secrets.")

    async def mesh_key(self):
        return bytes(32)


class _NoLambda(Transport):
    async def send(self, call):
        return Reply("refused", message="This mesh has no functions.")


def _no_encoder(*_):
    raise EncoderFailure("This mesh has no model.")


class _FencedLoop(asyncio.SelectorEventLoop):
    """Looks up no name, and connects to one address only, whichever client asks."""

    allowed = None

    async def getaddrinfo(self, host, port, **options):
        if (host, port) != self.allowed:
            raise ConnectionRefusedError("This mesh looks up no names.")
        return await super().getaddrinfo(host, port, **options)

    async def sock_connect(self, sock, address):
        if address != self.allowed:
            raise ConnectionRefusedError("This mesh reaches only its own peer.")
        return await super().sock_connect(sock, address)


class Fenced:
    """It runs in a thread of its own, because generators of input are not async."""

    def __init__(self):
        self.loop = _FencedLoop()
        self.stack = AsyncExitStack()
        self.ids = (f"r-{n}" for n in itertools.count())

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(HANG_S)

    async def start(self, folder):
        self.folder = folder
        self.peer = await ScriptedPeer(self.reply).start()
        self.stack.push_async_callback(self.peer.stop)
        self.loop.allowed = "127.0.0.1", self.peer.port
        self.mesh = mesh = Mesh(
            open_sqlite(folder / "mesh.db", Clock()),
            secrets=_NoSecrets(),
            telemetry=RecordedTelemetry(),
        )
        self.stack.push_async_callback(mesh.close)
        open_request = mesh.http.open  # every request goes through it

        def own_peer_only(method, url, **options):
            if not url.startswith(self.peer.url):
                raise HttpFailure("refused", "No connection could be made.")
            return open_request(method, url, **options)

        mesh.http.open = own_peer_only
        mesh.transports.loaded["lambda"] = _NoLambda()
        self.config = {
            "router": {"breaker": {"open_s": 0.001}, "min_confidence_threshold": 0},
            "peers": polyglot.entries(self.peer.url),
            "callers": [caller("operator", role="operator"), caller("envelope")],
        }
        await mesh.registry.apply(MeshFile.model_validate(self.config), actor="test")
        self.first = await mesh.registry.latest()
        self.url = await self.stack.enter_async_context(listening(create_app(mesh)))

    def reply(self, seen):
        return polyglot.reply_to(self.peer.url, seen.path, seen.raw)

    async def add(self, *peers, **settings):
        """Apply the first config with more in it, which `restore` then keeps."""
        file = MeshFile.model_validate(
            self.config | {"peers": [*self.config["peers"], *peers], **settings}
        )
        allow_commands(self.mesh, file, self.folder / "mesh.yaml")  # it starts no other program
        await self.mesh.registry.apply(file, actor="test")
        self.first = await self.mesh.registry.latest()

    async def restore(self):
        """Undo what a generated request did to the catalogue, such as replacing its callers."""
        if (await self.mesh.registry.latest()).catalogue != self.first.catalogue:
            await self.mesh.registry.change(
                lambda _: self.first.catalogue, actor="test", action="restore", target=""
            )

    def take_faults(self):
        """The log events which mean that an exception got through."""
        logs = self.mesh.telemetry.logs
        faults = [line for line in logs if line["event"].endswith("fault")]
        faults = [line for line in faults if line["event"] != "command_fault"]  # the command's own
        logs.clear()
        return faults


@contextmanager
def fenced_mesh(folder):
    rig = Fenced()
    thread = threading.Thread(target=rig.loop.run_forever, daemon=True)
    thread.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "_build", _no_encoder)
        try:
            rig.run(rig.start(folder))
            with httpx.Client(base_url=rig.url, timeout=HANG_S, trust_env=False) as rig.client:
                yield rig
        finally:
            rig.run(rig.stack.aclose())
            rig.loop.call_soon_threadsafe(rig.loop.stop)
            thread.join()
            rig.loop.close()
