import pytest
from pydantic import BaseModel

from intentmesh import Context, Invalid
from intentmesh.hosts.serve.server import bound, listening
from intentmesh_core.catalogue.catalogue import MeshFile
from tests.sdk.conftest import AUTH
from tests.support.meshes import as_caller, caller


class Order(BaseModel):
    number: int


def test_a_skill_takes_its_schema_from_its_parameters(new_agent):
    agent = new_agent()

    @agent.skill
    def summarize(article: str, context: Context, words: int = 50): ...
    @agent.skill
    def refund(order: Order): ...
    @agent.skill
    def anything(payload): ...
    @agent.skill(input_schema={"type": "array"})
    def written(payload): ...

    assert {id: skill.input_schema for id, skill in agent.skills.items()} == {
        "summarize": {
            "type": "object",
            "properties": {
                "article": {"type": "string"},
                "words": {"type": "integer", "default": 50},
            },
            "required": ["article"],
            "additionalProperties": False,
        },
        "refund": {
            "type": "object",
            "properties": {"number": {"type": "integer"}},
            "required": ["number"],
        },
        "anything": None,
        "written": {"type": "array"},
    }


async def test_a_registered_schema_is_found_and_checked(mesh, new_agent, planner, cleanup):
    sock = bound()
    url = f"http://127.0.0.1:{sock.getsockname()[1]}"
    agent, runs = new_agent(), []

    @agent.skill(effect="read")
    def summarize(article: str, words: int = 50):
        """Summarize an article."""
        runs.append((article, words))

    await cleanup.enter_async_context(listening(agent, sock))
    config = {
        "callers": [caller("planner"), caller("a"), caller("admin", role="operator")],
        "policy": {"allow_origins": [url]},
    }
    await mesh.mesh.registry.apply(MeshFile.model_validate(config), actor="test")
    await agent.register(url)
    mesh.headers.update(as_caller("admin"))
    (await mesh.post("/v1/peers/a/approve")).raise_for_status()
    (await mesh.patch("/v1/peers/a", json={"auth": AUTH})).raise_for_status()

    [found] = await planner.search("summarize this article")
    assert (found.intent, found.effect) == ("summarize", "read")
    assert found.input_schema == agent.skills["summarize"].input_schema
    with pytest.raises(Invalid, match=r"\$\.words") as refused:
        await planner.delegate("summarize", {"article": "a", "words": "few"})
    assert refused.value.answer.input_schema == found.input_schema
    await planner.delegate("summarize", "bare")
    await planner.delegate("summarize", text="text alone")
    await planner.delegate("summarize", {"words": 5}, text="text and more")
    assert runs == [("bare", 50), ("text alone", 50), ("text and more", 5)]
