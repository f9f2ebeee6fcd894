import subprocess
import sys

import pytest

from intentmesh.ports.runtime import Clock
from intentmesh.ports.transport import Transport
from intentmesh.protocols.transports import Transports
from intentmesh_core.catalogue.protocols import PROTOCOLS


@pytest.fixture
async def transports():
    transports = Transports(http=None, secrets=None, clock=Clock())
    yield transports
    await transports.close()


@pytest.mark.parametrize("name", PROTOCOLS)
async def test_a_transport_implements_exactly_what_its_spec_states(transports, name):
    spec, transport_class = PROTOCOLS[name], type(transports.get(name))
    assert issubclass(transport_class, Transport)
    assert (transport_class.discover is not Transport.discover) == (spec.discovery != "never")
    assert (transport_class.cancel is not Transport.cancel) == spec.can_cancel


def test_no_transport_is_imported_before_a_peer_needs_it():
    code = "import sys, intentmesh.mesh; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    modules = [spec.transport.partition(":")[0] for spec in PROTOCOLS.values()]
    assert "intentmesh.protocols.transports" in imported
    assert [name for name in modules if f"intentmesh.protocols.{name}" in imported] == []


async def test_closing_the_mesh_closes_its_transports(start_mesh):
    closed = []

    class Recording(Transport):
        async def send(self, call):
            raise AssertionError("Nothing is sent.")

        async def close(self):
            closed.append(self)

    mesh = (await start_mesh()).mesh
    mesh.transports.loaded["http"] = transport = Recording()
    await mesh.close()
    assert closed == [transport]
