"""What a request says of its MCP client: its revision, its session and what it can be asked.

No instance keeps a session. Its id is random, and ends in the client's ways of asking its user for
input, which the handshake revisions state only once.
"""

import base64
import re
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from intentmesh.protocols.jsonrpc import INVALID_PARAMS, RpcError, RpcRequest
from intentmesh.protocols.mcp import wire

REVISIONS = (*wire.HANDSHAKES, wire.STATELESS)
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
_UNNAMED = "2025-03-26"  # the last revision without the version header
_ELICITATION_MODES = ("form", "url")
_SESSION = re.compile(r"[0-9a-f]{32}(-form)?(-url)?")
_IN_BASE64 = re.compile(r"=\?base64\?(.*)\?=")


class McpClientInfo(NamedTuple):
    revision: str
    session: str | None = None
    elicitation_modes: tuple[str, ...] = ()

    @property
    def is_stateless(self) -> bool:
        return self.revision == wire.STATELESS


def meta_of(rpc: RpcRequest) -> dict[str, Any]:
    meta = rpc.params.get("_meta")
    return meta if isinstance(meta, dict) else {}


def new_session(capabilities: Any) -> str:
    return "-".join([secrets.token_hex(16), *_elicitation_modes(capabilities)])


def session_in(headers: Mapping[str, str]) -> str | None:
    session = headers.get("mcp-session-id", "")
    return session if _SESSION.fullmatch(session) else None


def _elicitation_modes(capabilities: Any) -> tuple[str, ...]:
    declared = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    if not isinstance(declared, dict):
        return ()
    # A client that names no mode takes forms.
    return tuple(mode for mode in _ELICITATION_MODES if mode in declared) or ("form",)


def client_of(rpc: RpcRequest, headers: Mapping[str, str]) -> McpClientInfo:
    """Read a request's client. Raises `RpcError` if the request breaks its revision's rules."""
    named, meta = headers.get("mcp-protocol-version"), meta_of(rpc)
    if wire.VERSION_KEY in meta and not rpc.notification and named != meta[wire.VERSION_KEY]:
        raise _mismatch("MCP-Protocol-Version")
    if named not in (None, *REVISIONS):
        message = "MCP-Protocol-Version: that revision is not supported."
        offered = {"supported": REVISIONS, "requested": named}
        raise RpcError(wire.UNSUPPORTED_VERSION, message, offered)
    if named != wire.STATELESS:
        session = session_in(headers)
        return McpClientInfo(named or _UNNAMED, session, tuple((session or "").split("-")[1:]))
    if rpc.notification:
        return McpClientInfo(wire.STATELESS)
    if not (wire.VERSION_KEY in meta and isinstance(meta.get(wire.CAPABILITIES_KEY), dict)):
        message = f"params._meta: must hold {wire.VERSION_KEY} and {wire.CAPABILITIES_KEY}."
        raise RpcError(INVALID_PARAMS, message)
    # Require these headers to match the body, because a gateway may route or authorise on them.
    if headers.get("mcp-method") != rpc.method:
        raise _mismatch("Mcp-Method")
    name = rpc.params.get("name") if rpc.method == "tools/call" else None
    if isinstance(name, str) and _decoded(headers.get("mcp-name")) != name:
        raise _mismatch("Mcp-Name")
    return McpClientInfo(wire.STATELESS, None, _elicitation_modes(meta[wire.CAPABILITIES_KEY]))


def _mismatch(header: str) -> RpcError:
    return RpcError(wire.HEADER_MISMATCH, f"{header}: must repeat what the body says.")


def _decoded(value: str | None) -> str | None:
    """A header's text, which a client may write in base64. None if that is malformed."""
    if not (found := _IN_BASE64.fullmatch(value or "")):
        return value and value.strip()
    try:
        return base64.b64decode(found[1], validate=True).decode()
    except ValueError:
        return None
