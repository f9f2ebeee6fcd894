"""Uses the mesh as a remote agent in Google ADK. It can also be one of an agent's `sub_agents`."""

import asyncio
import sys

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner


def remote_agent(url: str, http: httpx.AsyncClient) -> RemoteA2aAgent:
    """If the mesh has callers, give `http` the header `Authorization: Bearer TOKEN`."""
    return RemoteA2aAgent(
        name="mesh",
        agent_card=f"{url}/.well-known/agent-card.json",
        a2a_client_factory=ClientFactory(ClientConfig(httpx_client=http, streaming=True)),
    )


async def main() -> None:
    async with httpx.AsyncClient(timeout=600) as http:
        runner = InMemoryRunner(remote_agent("http://127.0.0.1:8420/a2a", http))
        events = await runner.run_debug(sys.argv[1], quiet=True)
        print(events[-1].content.parts[0].text)


if __name__ == "__main__":
    asyncio.run(main())
