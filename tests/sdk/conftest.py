import pytest

from intentmesh import Agent, AsyncClient
from intentmesh.hosts.serve.server import listening
from intentmesh.sdk import retries
from intentmesh_core.catalogue.catalogue import MeshFile
from tests.support.meshes import caller, token_of

SECRET = "secret-of-the-mesh"
AUTH = {"type": "bearer", "token_env": "INTENTMESH_AGENT_SECRET"}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("INTENTMESH_AGENT_SECRET", SECRET)
    monkeypatch.delenv("INTENTMESH_TOKEN", raising=False)
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0.005)


@pytest.fixture
async def mesh(start_mesh, monkeypatch):
    """An empty mesh, which clients find through the environment."""
    mesh = await start_mesh()
    monkeypatch.setenv("INTENTMESH_URL", mesh.url)
    return mesh


@pytest.fixture
def host(mesh, cleanup):
    """`await host(agent, ...)` serves agents and makes them the mesh's peers and callers."""

    async def start(*agents: Agent, **config):
        peers = [
            {
                "id": agent.id,
                "url": await cleanup.enter_async_context(listening(agent)),
                "trust": "trusted",
                "auth": AUTH,
                "skills": [
                    skill.model_copy(update={"input_schema": None})
                    for skill in agent.skills.values()
                ],
            }
            for agent in agents
        ]
        callers = [caller("planner"), caller("admin", role="operator")]
        callers += [caller(agent.id) for agent in agents]
        await mesh.mesh.registry.apply(
            MeshFile.model_validate({"peers": peers, "callers": callers, **config}), actor="test"
        )
        mesh.headers["Authorization"] = f"Bearer {token_of('admin')}"
        return [peer["url"] for peer in peers]

    return start


@pytest.fixture
def new_agent(mesh):
    return lambda id="a", **options: Agent(id, token=token_of(id), **options)


@pytest.fixture
def planner(mesh):
    return AsyncClient(token=token_of("planner"))
