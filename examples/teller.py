import asyncio
from collections.abc import AsyncIterator

from intentmesh import Agent

agent = Agent("teller")


@agent.skill(effect="read")
async def story(text: str) -> AsyncIterator[str]:
    """Tell a short story, a word at a time."""
    for word in ["Once", " upon", " a", " time,", " it", " ran", " once."]:
        await asyncio.sleep(0.2)
        yield word
