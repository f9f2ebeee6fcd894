from itertools import count

from intentmesh import Agent

agent = Agent("shop")
refunds = count(1)


@agent.skill(effect="destructive")
def refund(text: str) -> str:
    """Refund an order."""
    return f"This is refund number {next(refunds)}."
