"""A small catalogue, and requests in other words than its examples. The labels are model-made."""

# Each skill's description, its examples, and then the requests that should reach it.
_SKILLS = {
    "reset-password": (
        "Reset a forgotten password or unlock an account",
        ["I forgot my password", "my account is locked", "send me a password reset link"],
        ["please reset my password", "unlock my account", "forgotten password, help"],
    ),
    "book-room": (
        "Book a meeting room",
        ["reserve a room for ten people", "is a meeting room free at noon", "book the boardroom"],
        ["book a room for Friday", "reserve the small meeting room", "any room free at three"],
    ),
    "claim-expenses": (
        "Claim expenses and submit receipts",
        ["reimburse my taxi fare", "submit a hotel receipt", "where is my expense claim"],
        ["claim my travel expenses", "submit these receipts", "reimburse my train fare"],
    ),
    "request-leave": (
        "Request holiday or sick leave",
        ["I want next week off", "how many holiday days are left", "report a sick day"],
        ["request leave in August", "I am off sick today", "take three days of holiday"],
    ),
    "fix-printer": (
        "Fix a printer that does not print",
        ["the printer is jammed", "we are out of toner", "my document will not print"],
        ["paper jam in the printer", "replace the toner", "the printer prints blank pages"],
    ),
    "order-laptop": (
        "Order a laptop or other hardware",
        ["I need a new laptop", "order a second monitor", "my keyboard needs replacing"],
        ["order a laptop for a new hire", "get me a bigger monitor", "I need a new keyboard"],
    ),
}
_OUT_OF_SCOPE = [
    "who won the chess championship",
    "how deep do whales dive",
    "sing a lullaby",
    "what goes well with roast pumpkin",
    "explain plate tectonics",
    "translate good night into Welsh",
    "why do cats purr",
]

SKILLS = [
    {"id": id, "description": description, "examples": examples}
    for id, (description, examples, _) in _SKILLS.items()
]
CASES = [{"text": text, "skill": id} for id, (*_, texts) in _SKILLS.items() for text in texts]
CASES += [{"text": text, "skill": None} for text in _OUT_OF_SCOPE]
