"""A shop with a skill of each effect."""

SKILLS = [
    {
        "id": "order-status",
        "description": "Say where an order is",
        "examples": ["where is my order", "has my parcel shipped"],
        "effect": "read",
    },
    {
        "id": "open-ticket",
        "description": "Open a support ticket",
        "examples": ["open a ticket", "report a problem to support"],
        "keywords": ["complaint"],
        "effect": "write",
    },
    {
        "id": "cancel-order",
        "description": "Cancel an order",
        "examples": ["cancel my order", "I want to cancel the purchase"],
        "keywords": ["cancel"],
        "cost_usd": 0.5,
    },
    {
        "id": "delete-account",
        "description": "Delete an account for good",
        "examples": ["delete my account", "close my account"],
        "keywords": ["account"],
        "effect": "destructive",
        "input_schema": {"type": "object", "properties": {"reason": {"type": "string"}}},
    },
    {
        "id": "refund",
        "description": "Refund an order",
        "examples": ["give me my money back", "refund my order"],
        "effect": "destructive",
        "approval": True,
    },
]
DESTRUCTIVE = ("cancel-order", "delete-account", "refund")


def shop_peer(at, **fields):
    return {"id": "shop", "url": at.url, "trust": "trusted", "skills": SKILLS, **fields}


def ran(agent):
    """The skills that an `envelope` peer has been asked to run."""
    return [seen.json["intent"] for seen in agent.calls]
