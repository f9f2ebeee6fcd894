"""A host's server as an entry of mesh.yaml, with a variable's name in place of each secret."""

import os
import re
import shlex
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from intentmesh.admin.importing.host_file import HostServer
from intentmesh.net.mesh_address import DEFAULT_PORT
from intentmesh_core.catalogue.config import PeerSpec
from intentmesh_core.catalogue.secret_signs import holds_secret, names_a_secret
from intentmesh_core.model.addresses import keys_in
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.validation import read_body

_PLACEHOLDER = re.compile(r"\$\{([^{}]+)\}")
_FROM_ENVIRONMENT = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-.*)?", re.ASCII)
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w{0,127}", re.ASCII)
_ASSIGNMENT = re.compile(r"(-{0,2}[\w.-]+)(=|: )(.+)", re.DOTALL)
_ADDRESS = re.compile(r"(https?://)(?:([^/?#]*)@)?([^/?#]*)(.*)", re.DOTALL)
_IN_ENV_FILE = re.compile(r"^(?:export +)?([A-Za-z_]\w*) *=", re.ASCII | re.MULTILINE)
_THE_MESH = re.compile(rf"http://(localhost|127\.0\.0\.1):{DEFAULT_PORT}/mcp(/tools)?/?")
_LOCAL_CALLER = "local"  # work never goes to a peer that has its caller's id


class Skipped(Exception):
    """A server cannot be imported. The message says why, and holds none of its values."""


class Variable(NamedTuple):
    name: str
    peer: str
    source: str  # where its value is, as in "env.API_KEY"
    value: str | None  # as the host's file has it. It is only compared, never written or shown


def peer_id_for(name: str) -> str:
    peer_id = re.sub(r"[^A-Za-z0-9._:@-]+", "-", name).lstrip("._:@-").rstrip("-")[:128]
    return f"{peer_id}-server" if peer_id == _LOCAL_CALLER else peer_id


def _upper(text: str) -> str:
    return re.sub(r"^(?=[0-9])", "_", re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").upper())[:100]


def _variable_in(placeholder: str) -> str:
    """The variable for `NAME`, `env:NAME` or `NAME:-default`, or one such as `input:api-key`."""
    named = _FROM_ENVIRONMENT.fullmatch(placeholder)
    return named[1] if named else _upper(placeholder.partition(":")[2] or placeholder)


def _text(value: Any, where: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        raise Skipped(f"its `{where}` must be text")
    return value


class Converter:
    """Converts the servers of one file, and keeps their variables apart."""

    def __init__(
        self, servers: list[HostServer], config_folder: Path, names_in_use: Iterable[str]
    ) -> None:
        self._config_folder = config_folder
        placeholders = _PLACEHOLDER.findall(str([server.settings for server in servers]))
        self._names_in_use = {*names_in_use, *map(_variable_in, placeholders)}
        self.variables: list[Variable] = []

    def entry(self, server: HostServer) -> dict[str, Any]:
        """Raises `Skipped`."""
        self._server, self._id = server, peer_id_for(server.name)
        known, settings = len(self.variables), server.settings
        try:
            if not isinstance(settings, dict):
                raise Skipped("it must be an object with a `command` or a `url`")
            if settings.get("disabled") is True or settings.get("enabled") is False:
                raise Skipped("it is disabled")
            fields = self._local(settings) if settings.get("command") else self._remote(settings)
            entry = {"id": self._id, "protocol": "mcp", **fields, "trust": "trusted"}
            entry = {name: value for name, value in entry.items() if value or name == "id"}
            read_body(PeerSpec, entry, code="bad_peer")
        except (Skipped, MeshError) as error:
            del self.variables[known:]
            raise Skipped(str(error).removesuffix(".")) from None
        return entry

    def _variable(self, wanted: str, source: str, value: str) -> str:
        """Name a variable for a secret. Two different secrets never get the same name."""
        name, number = wanted if _VARIABLE_NAME.fullmatch(wanted) else _upper(wanted), 1
        while name in self._names_in_use or any(
            other.name == name and other.value != value for other in self.variables
        ):
            name = _upper(f"{self._id}_{wanted}") if number == 1 else f"{_upper(wanted)}_{number}"
            number += 1
        self.variables.append(Variable(name, self._id, source, value))
        return name

    def _expanded(self, text: str, name: str = "") -> str:
        """Fill in the host's folders, and write each of its other placeholders as ${NAME}."""
        workspace = self._server.workspace
        fixed = {
            "workspaceFolder": str(workspace),
            "workspaceRoot": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

        def replacement(found: re.Match[str]) -> str:
            if found[1] in fixed:
                return fixed[found[1]]
            variable, (source, has_default, default) = (
                _variable_in(found[1]),
                found[1].partition(":-"),
            )
            if has_default and variable not in os.environ and not holds_secret(default, name):
                return default
            source = f"${{{source}{':-...' if has_default else ''}}}"
            self.variables.append(Variable(variable, self._id, source, None))
            return f"${{{variable}}}"

        return _PLACEHOLDER.sub(replacement, text)

    def _value(self, text: str, name: str, wanted: str, source: str) -> str:
        """A value for `command` or `env`, which is ${NAME} if it holds a secret."""
        known, expanded = len(self.variables), self._expanded(text, name)
        if not _has_written_secret(expanded, name):
            return expanded
        del self.variables[known:]
        return f"${{{self._variable(wanted, source, text)}}}"

    def _mapping(self, settings: dict[str, Any], key: str) -> dict[str, str]:
        if not isinstance(mapping := settings.get(key) or {}, dict):
            raise Skipped(f"its `{key}` must be an object")
        return {name: _text(one, key) for name, one in mapping.items() if one is not None}

    def _local(self, settings: dict[str, Any]) -> dict[str, Any]:
        known, words = len(self.variables), _words_of(settings)
        if "mcp" in words[1:] and any(Path(word).stem == "intentmesh" for word in words):
            raise Skipped("it is the mesh itself")
        if "://" in words[0]:
            raise Skipped("its `command` is an address. Write that as its `url`")
        command = [self._expanded(words[0])]
        for place, (before, word) in enumerate(pairwise(words)):
            name, joint, text = before if before.startswith("-") else "", "", word
            if assignment := _ASSIGNMENT.fullmatch(word):
                if not (names_a_secret(name) or holds_secret(assignment[1])):
                    name, text = assignment[1], assignment[3]
                    joint = name + assignment[2]
            elif word.startswith("--"):
                name = ""
            wanted = _upper(f"{self._id}_{name.lstrip('-') or f'arg_{place + 1}'}")
            source = f"args[{place}]" + (f", after {joint.strip()}" if joint else "")
            command.append(joint + self._value(text, name, wanted, source))
        env = {
            name: self._value(text, name, name, f"env.{name}")
            for name, text in self._mapping(settings, "env").items()
        }
        if env_file := settings.get("envFile"):
            self._add_env_file(self._server.workspace / self._expanded(_text(env_file, "envFile")))
        cwd = self._folder(settings, command)
        return {
            "command": command,
            "env": {name: text for name, text in env.items() if text != f"${{{name}}}"},
            "env_from": list(dict.fromkeys(one.name for one in self.variables[known:])),
            "cwd": cwd,
        }

    def _add_env_file(self, path: Path) -> None:
        try:
            names = _IN_ENV_FILE.findall(path.read_text("utf-8-sig", "replace"))
        except OSError as error:
            raise Skipped(f"its `envFile` cannot be read: {error.strerror}") from None
        except ValueError:
            raise Skipped("its `envFile` is not a file's name") from None
        self.variables += [Variable(name, self._id, str(path), None) for name in names]

    def _folder(self, settings: dict[str, Any], command: list[str]) -> str | None:
        workspace = self._server.workspace
        if cwd := settings.get("cwd"):
            cwd = self._expanded(_text(cwd, "cwd"))
            return cwd if cwd.startswith(("~", "${")) else str(workspace / cwd)
        is_relative = any(
            word and not os.path.isabs(word) and os.path.exists(workspace / word)  # noqa: PTH110, PTH117
            for word in command
        )
        needed = (self._server.in_project or is_relative) and workspace != self._config_folder
        return str(workspace) if needed else None

    def _remote(self, settings: dict[str, Any]) -> dict[str, Any]:
        key = next((key for key in ("url", "serverUrl", "httpUrl") if settings.get(key)), None)
        if key is None:
            raise Skipped("it has neither a `command` nor a `url`")
        known, written = len(self.variables), _text(settings[key], key).strip()
        url = self._expanded(written)
        del self.variables[known:]
        if not re.match(r"https?://([^/?#]*@)?[^/?#$@]+([/?#]|$)", url):
            url = _with_environment(url)
        if not (address := _ADDRESS.fullmatch(url)):
            raise Skipped("its `url` must start with http:// or https://")
        if _THE_MESH.fullmatch(url):
            raise Skipped("it is the mesh itself")
        scheme, user, host, rest = address.groups()
        fields: dict[str, Any] = {"url": scheme + host + rest}
        if "${" in rest or keys_in(fields["url"]) or holds_secret(rest.partition("?")[2]):
            source = f"the whole of its {key}" + (", with ${...} filled in" if "${" in rest else "")
            name = self._variable(_upper(f"{self._id}_url"), source, fields["url"])
            fields = {"url": scheme + host, "url_from": {"token_env": name}}
        fields |= self._headers(self._mapping(settings, "headers"))
        if user:
            source = f"the user:password in its {key}, in base64"
            name = self._variable(_upper(f"{self._id}_basic_auth"), source, user)
            fields["headers_from"]["Authorization"] = {"token_env": name, "prefix": "Basic "}
        return fields

    def _headers(self, headers: dict[str, str]) -> dict[str, Any]:
        fields: dict[str, Any] = {"auth": None, "headers": {}, "headers_from": {}}
        for name, text in headers.items():
            known, expanded = len(self.variables), self._expanded(text, name).strip()
            if not (_PLACEHOLDER.search(expanded) or holds_secret(expanded, name)):
                fields["headers"][name] = expanded
                continue
            is_authorization = name.lower() == "authorization"
            parts = re.fullmatch(r"([^$]*)\$\{(\w+)\}", expanded)
            if parts and not _has_written_secret(expanded, name):
                prefix, variable = parts.groups()
            else:
                del self.variables[known:]
                scheme = re.match(r"(Bearer|Basic|Token) ", text, re.IGNORECASE)
                prefix = scheme[0] if scheme else ""
                source = f"headers.{name}" + (f", after {prefix.strip()}" if prefix else "")
                wanted = "token" if is_authorization else re.sub(r"^[Xx]-", "", name)
                secret = text.removeprefix(prefix)
                variable = self._variable(_upper(f"{self._id}_{wanted}"), source, secret)
            if is_authorization and prefix.lower() == "bearer ":
                fields["auth"] = {"type": "bearer", "token_env": variable}
            else:
                with_prefix = {"prefix": prefix} if prefix else {}
                fields["headers_from"][name] = {"token_env": variable, **with_prefix}
        return fields


def _has_written_secret(text: str, name: str) -> bool:
    """Whether a value has a secret apart from its placeholders, which only name secrets."""
    if not _PLACEHOLDER.search(text):
        return holds_secret(text, name)
    # Remove each placeholder with what introduces it, as in `Bearer ${A}` or `user:${B}@`.
    rest = re.sub(r"""([\w.-]{1,64}["']?[:=] ?["']?)?(\w{1,16} )?\$\{\w+\}@?""", "", text)
    return holds_secret(rest, name)


def _with_environment(url: str) -> str:
    """Fill in the variables in a URL's origin, which the config must have written out."""
    end = re.match(r"(https?://)?[^/?#]*", url)
    assert end
    for name in _PLACEHOLDER.findall(end[0]):
        if name not in os.environ:
            raise Skipped(f"the host in its `url` comes from {name}. Set that, and import again")
    return _PLACEHOLDER.sub(lambda found: os.environ[found[1]], end[0]) + url[end.end() :]


def _words_of(settings: dict[str, Any]) -> list[str]:
    command, arguments = _text(settings["command"], "command"), settings.get("args") or []
    if not isinstance(arguments, list):
        raise Skipped("its `args` must be a list")
    words = [command]
    # Cursor also takes a whole command line. A path with a space in it is still one word.
    first = command.partition(" ")[0]
    if first != command and (not re.search(r"[/\\]", first) or os.path.isfile(first)):  # noqa: PTH113
        try:
            words = shlex.split(command) or words
        except ValueError:
            raise Skipped("its `command` has a quote that is not closed") from None
    return words + [_text(argument, "args") for argument in arguments]
