"""The drill's two mesh processes, on the embedded store or on an emulated stack."""

import asyncio
import json
from collections import Counter
from contextlib import ExitStack, contextmanager

from benchmarks import harness
from intentmesh.hosts.serve.server import bound

STOP_S = 60


class Meshes:
    def __init__(self, folder):
        self.folder, self.kills = folder, 0
        # A bound socket keeps each port from other programs while its process is down.
        self._reserved = [bound(), bound()]
        self._ports = [sock.getsockname()[1] for sock in self._reserved]
        self._children, self._cleanups = [None, None], [ExitStack(), ExitStack()]
        self.urls = [f"http://127.0.0.1:{port}" for port in self._ports]

    def configure(self, config):
        raise NotImplementedError

    def _command(self, port):
        raise NotImplementedError

    async def start(self, which):
        command = [*self._command(self._ports[which]), "--log-level", "warning"]
        process = harness.process(command, log=self.folder / "mesh.log")
        self._children[which] = self._cleanups[which].enter_context(process)
        await harness.until_listening(self._ports[which])

    async def start_all(self):
        """Start each process that is not running."""
        await asyncio.gather(*(self.start(at) for at in (0, 1) if not self._children[at]))
        await asyncio.gather(*map(harness.until_listening, self._ports))

    def kill(self, which):
        self._cleanups[which].close()
        self._children[which] = None

    async def stop(self, which):
        """Send SIGTERM and wait for a clean exit."""
        child = self._children[which]
        child.terminate()
        async with asyncio.timeout(STOP_S):
            while child.poll() is None:
                await asyncio.sleep(0.05)
        assert child.returncode == 0, child.returncode
        self.kill(which)

    async def kill_in_turn(self, every_s):
        while True:
            await asyncio.sleep(every_s)
            which, self.kills = self.kills % 2, self.kills + 1
            self.kill(which)
            await self.start(which)

    def kill_all(self):
        for which in (0, 1):
            self.kill(which)

    def close(self):
        self.kill_all()
        for sock in self._reserved:
            sock.close()

    def logged(self):
        """How often the processes logged each warning and error."""
        lines = (self.folder / "mesh.log").read_text().splitlines()
        return Counter(
            json.loads(line).get("event", "started") if line[:1] == "{" else line for line in lines
        )


class Embedded(Meshes):
    def __init__(self, folder):
        super().__init__(folder)
        self.state = folder / "mesh.db"

    def configure(self, config):
        (self.folder / "mesh.yaml").write_text(json.dumps(config))

    def _command(self, port):
        files = ["--config", self.folder / "mesh.yaml", "--state", self.state]
        return [harness.INTENTMESH, "serve", *files, "--port", port, "--json"]


class OnStack(Meshes):
    """Two `serve --stack` processes. The functions take a third of the requests, and jobs too."""

    def __init__(self, folder, stack):
        super().__init__(folder)
        self._stack = stack
        self.urls.append(stack.url)

    def configure(self, config):
        self._stack.apply(config, self.folder)

    def _command(self, port):
        return [harness.INTENTMESH, "serve", "--stack", self._stack.name, "--port", port, "--json"]


@contextmanager
def on_stack(folder):
    """Deploy what `make emulated-build` built."""
    from tests.aws.emulator import Stack, ministack

    with ministack(folder) as url:
        yield OnStack(folder, Stack(url))
