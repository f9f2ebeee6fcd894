"""What both directions share: the revisions, their reserved names and their header encoding."""

import base64
from functools import cache

# From this revision on there is no handshake: each request names its revision in `_meta`.
STATELESS = "2026-07-28"
HANDSHAKES = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"

HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022
# Where a large value may stay unparsed in a server's message.
RESULT_DATA = ("result.structuredContent",)


@cache
def implementation() -> dict[str, str]:
    from importlib.metadata import version  # slow to import

    return {"name": "intentmesh", "version": version("intentmesh")}


def header_value(text: str) -> str:
    """Encode text for a header: unchanged if that is safe, and otherwise in base64."""
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
