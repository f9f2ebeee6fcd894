"""Finding the servers in an MCP host's file, which is JSON with comments and trailing commas."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from intentmesh_core.model.errors import invalid

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(_STRING + r"|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|(,)(?=\s*+[\]}])")
# Where each host keeps its servers.
_PLACES = (
    ("mcpServers",),  # Claude Desktop, Claude Code, Cursor
    ("servers",),  # VS Code's mcp.json
    ("mcp", "servers"),  # its settings.json
    ("mcp.servers",),
    ("settings", "mcp", "servers"),  # a .code-workspace
    ("customizations", "vscode", "mcp", "servers"),  # devcontainer.json
)
_PROJECT_FOLDERS = (".vscode", ".cursor", ".devcontainer")


class HostServer(NamedTuple):
    name: str
    settings: Any
    workspace: Path  # what `${workspaceFolder}` and relative paths refer to
    in_project: bool  # the host starts it in `workspace`


class HostFile(NamedTuple):
    servers: list[HostServer]
    key: str  # `mcpServers`, or `servers` for VS Code


def read_host_file(raw: bytes, path: Path) -> HostFile:
    """Raises `MeshError` if the file cannot be read, or has no servers."""
    data = _parse(raw, path)
    folder = path.absolute().parent
    workspace = folder.parent if folder.name in _PROJECT_FOLDERS else folder
    in_project = (workspace != folder or path.name == ".mcp.json") and workspace != Path.home()
    servers, key = [], "mcpServers"
    for place in _PLACES:
        for name, settings in _at(data, *place).items():
            servers.append(HostServer(name, settings, workspace, in_project))
            key = "mcpServers" if place == ("mcpServers",) else "servers"
    for project in _at(data, "projects"):  # Claude Code's ~/.claude.json
        for name, settings in _at(data, "projects", project, "mcpServers").items():
            exists = os.path.isdir(project)  # noqa: PTH112 (`Path` raises for too long a name)
            servers.append(HostServer(name, settings, Path(project), exists))
    if not servers:
        raise invalid(
            "no_servers",
            f"{path} has no servers under `mcpServers` or `servers`. Name the file in which your "
            "MCP host keeps them, such as claude_desktop_config.json, .mcp.json or mcp.json.",
        )
    return HostFile(servers, key)


def _at(data: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _blanked(found: re.Match[str]) -> str:
    """Keep a string, and turn anything else into spaces, so that positions stay the same."""
    return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]


def _parse(raw: bytes, path: Path) -> Any:
    try:
        text = _COMMENT.sub(_blanked, raw.decode("utf-8-sig"))
        # Numbers stay as written, since each one ends as an argument or a variable.
        data = json.loads(_TRAILING_COMMA.sub(_blanked, text), parse_float=str, parse_int=str)
        json.dumps(data, ensure_ascii=False).encode()  # an escape may give half of a character
        return data
    except UnicodeError:
        raise invalid("bad_file", f"{path}: it is not UTF-8. Save it as UTF-8 text.") from None
    except json.JSONDecodeError as error:
        where = f"{path}:{error.lineno}:{error.colno}"
        advice = "Check the quotes, commas and brackets, and write each backslash twice."
        if not raw.strip():
            advice = "The file is empty."
        elif b"```" in raw:
            advice = "Remove the Markdown fence."
        raise invalid("bad_file", f"{where}: not JSON: {error.msg}. {advice}") from None
    except RecursionError:
        raise invalid(
            "bad_file", f"{path}: it is nested too deeply to be a list of servers."
        ) from None
