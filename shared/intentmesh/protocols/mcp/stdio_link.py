"""stdio: the server is a child process, and each message is one line on its input or output."""

import asyncio
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.credentials import SentCredentials
from intentmesh.protocols.mcp.link import (
    DuplexLink,
    Message,
    Receiver,
    RequestScope,
    fail,
    messages_in,
)
from intentmesh.protocols.mcp.wire import RESULT_DATA
from intentmesh.protocols.peer_response import read_reply_json, redactor, scrub
from intentmesh_core.catalogue.commands import Command
from intentmesh_core.catalogue.secret_signs import secrets_in
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import write_json

# What every child gets from the mesh's environment, as from other MCP hosts. Programs need these
# to find their interpreters, caches and temporary files.
BASIC_VARIABLES = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")
# On a network with a private certificate authority, uvx and npx cannot fetch a server without
# these. They name files of public certificates, and so hold no secret.
_CA_VARIABLES = ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE")
_ON_WINDOWS = ("APPDATA", "COMSPEC", "LOCALAPPDATA", "PATHEXT", "SYSTEMROOT", "TEMP", "USERPROFILE")

EXIT_S = 1.0  # how long a child has to exit after its input closes, and again after SIGTERM
LAST_WORDS_S = 0.2  # how long its output is still read once it has exited
# A child is stopped past these limits on output that holds no message.
STRAY_LINES = 20_000
LINE_BYTES = 64 * limits.MIB
# Reading pauses past these rates, so that a flood cannot take the mesh's time.
STDERR_BYTES_PER_S = 32 * limits.MIB
UNREQUESTED_LINES_PER_S = 10_000
UNREAD_INPUT_BYTES = 64 * limits.MIB

_STDERR_KEPT_BYTES = 16_000
_SHOWN_CHARS = 300
_SHORTEST_SECRET = 6
_EDGE_BYTES = 100
_ID = re.compile(rb'(?<!\\)"id"\s*:\s*"?([0-9]+)')
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ERROR_LINE = re.compile(r"^.*(error|exception|fatal)\b.*$", re.IGNORECASE | re.MULTILINE)


def _passed_on(command: Command) -> dict[str, str]:
    """The values of `env_from`. Raises `HttpFailure` if one is not set."""
    if missing := [name for name in command.env_from if name not in os.environ]:
        raise HttpFailure(
            "unsendable",
            f"The command `{command.program}` needs {', '.join(missing)}. Set that in the "
            "environment of `intentmesh serve`.",
        )
    return {name: os.environ[name] for name in command.env_from}


def _secrets_of(command: Command, passed_on: Mapping[str, str]) -> tuple[str, ...]:
    """The values of `env_from`, and whatever in those or in the command itself looks secret."""
    written = (*command.words[1:], *(value for _, value in command.env))
    found = [*passed_on.values()]
    found += [part for value in (*found, *written) for part in secrets_in(value)]
    return tuple(secret for secret in found if len(secret) >= _SHORTEST_SECRET)


def _resolve(
    command: Command, passed_on: Mapping[str, str]
) -> tuple[list[str], dict[str, str], Path]:
    """The words, environment and folder with which to run a command. Raises `HttpFailure`."""

    def filled(text: str) -> str:
        return _REFERENCE.sub(lambda found: passed_on.get(found[1], found[0]), text)

    basic = BASIC_VARIABLES + _CA_VARIABLES + (_ON_WINDOWS if sys.platform == "win32" else ())
    env = {name: os.environ[name] for name in basic if name in os.environ}
    env |= {**passed_on, **{name: filled(value) for name, value in command.env}}
    folder = Path(command.config_folder, Path(filled(command.cwd or "")).expanduser())
    if not folder.is_dir():
        raise HttpFailure("refused", f"The `cwd` of `{command.program}` is not a folder.")
    program, *arguments = map(filled, command.words)
    has_folder = Path(program).name != program
    found = shutil.which(
        str(folder / Path(program).expanduser()) if has_folder else program, path=env.get("PATH")
    )
    if not found:
        raise HttpFailure(
            "refused",
            f"The command `{command.program}` was not found, or is not executable. Install it, or "
            "give its full path, with each argument as an entry of its own.",
        )
    return [found, *arguments], env, folder


class _Throttle:
    """Pauses a pipe for the rest of each second in which it has used up its allowance."""

    def __init__(self, pipe: asyncio.BaseTransport | None, per_s: int) -> None:
        self._pipe, self._per_s = cast(asyncio.ReadTransport, pipe), per_s
        self._used, self._until = 0, 0.0

    def use(self, amount: int) -> None:
        loop = asyncio.get_running_loop()
        if loop.time() >= self._until:
            self._used, self._until = 0, loop.time() + 1
        self._used += amount
        if self._used > self._per_s >= self._used - amount and not self._pipe.is_closing():
            self._pipe.pause_reading()
            loop.call_at(self._until, self._resume)

    def _resume(self) -> None:
        if not self._pipe.is_closing():
            self._pipe.resume_reading()


class StdioLink(DuplexLink, asyncio.SubprocessProtocol):
    """Call `start` once. `warn` takes what an operator should know of the child."""

    def __init__(
        self, context: RequestScope, command: Command, warn: Callable[[str], None]
    ) -> None:
        super().__init__(context, SentCredentials())
        self._command, self._warn = command, warn
        self._name = f"The command `{command.program}`"
        self._process: asyncio.SubprocessTransport | None = None
        self._exited = asyncio.Event()
        self.has_quit = False  # it ended the session by itself
        self._line = bytearray()  # the unfinished line, without its middle if that is too large
        self._line_bytes = 0
        self._stderr = b""
        self._stray, self._stray_lines = "", 0

    async def start(self) -> None:
        """Raises `HttpFailure` if the command cannot be run."""
        passed_on = _passed_on(self._command)
        self._sent.add(_secrets_of(self._command, passed_on))
        words, env, folder = _resolve(self._command, passed_on)
        try:
            # A session of its own keeps Ctrl-C from the child while the mesh finishes its calls,
            # and lets the mesh end the programs that the child starts.
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *words, env=env, cwd=str(folder), start_new_session=True
            )
        except OSError as error:
            message = f"{self._name} could not be started: {error.strerror}."
            raise HttpFailure("refused", message) from None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        process = self._process = cast(asyncio.SubprocessTransport, transport)
        self._pid = process.get_pid()
        self._input = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
        self._stdout_rate = _Throttle(process.get_pipe_transport(1), UNREQUESTED_LINES_PER_S)
        self._stderr_rate = _Throttle(process.get_pipe_transport(2), STDERR_BYTES_PER_S)

    def request(
        self,
        message: Message,
        context: RequestScope,
        headers: Mapping[str, str],
        timeout_s: float,
        receiver: Receiver,
    ) -> asyncio.Future[Any]:
        line, response = write_json(message) + b"\n", self._expect(message)
        if response.done():
            return response
        if self._input.is_closing() or self._exited.is_set():
            # Wait until the cause is known. Nothing was written, so the request is safe to repeat.
            self._pending.pop(str(message["id"]))
            return asyncio.ensure_future(self._refuse(message))
        if self._input.get_write_buffer_size() > UNREAD_INPUT_BYTES:
            fail(response, HttpFailure("refused", f"{self._name} does not read its input."))
        else:
            self._input.write(line)
        return response

    async def _refuse(self, message: Message) -> Any:
        await asyncio.sleep(2 * LAST_WORDS_S)
        self._quit("closed its input.")
        return await self._expect(message)

    async def post(self, message: Message, headers: Mapping[str, str]) -> None:
        if not (
            self._input.is_closing() or self._input.get_write_buffer_size() > UNREAD_INPUT_BYTES
        ):
            self._input.write(write_json(message) + b"\n")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self.ended:
            return
        if fd == 2:
            self._stderr = (self._stderr + data[-_STDERR_KEPT_BYTES:])[-_STDERR_KEPT_BYTES:]
            self._stderr_rate.use(max(len(data), 1024))
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            if self.ended:
                return
            self._extend_line(end)
            line, size = bytes(self._line).strip(), self._line_bytes
            self._line, self._line_bytes = bytearray(), 0
            if not self._take_line(line, size):
                self._stdout_rate.use(1 + size // 1024)
        if rest and not self.ended:
            self._extend_line(rest)

    def _extend_line(self, piece: bytes) -> None:
        self._line += piece
        self._line_bytes += len(piece)
        if self._line_bytes > limits.REPLY_BYTES:
            del self._line[_EDGE_BYTES:-_EDGE_BYTES]
        if self._line_bytes > LINE_BYTES:
            self._stop(f"wrote a line of over {LINE_BYTES // limits.MIB} MiB, and was stopped.")

    def _take_line(self, line: bytes, size: int) -> bool:
        """Handle one line of output, and return whether a request was waiting for it."""
        # Skip text that the server printed with no line break before a message.
        start = 0 if line.startswith((b"{", b"[{")) else line.find(b'{"')
        try:
            if size > limits.REPLY_BYTES:
                limit = f"{limits.REPLY_BYTES // limits.MIB} MiB"
                cause = f"{self._name} wrote a reply that is larger than the limit of {limit}."
                raise HttpFailure("too_large", cause)
            data = read_reply_json(line[start:], unparsed=RESULT_DATA) if start >= 0 else None
        except HttpFailure as failure:
            if self._fail_request_in(line, failure):
                return True
            data = None
        if messages := [one for one in messages_in(data) if "jsonrpc" in one]:
            self._stray_lines = 0
            return sum(map(self._deliver, messages)) > 0
        self._note_stray(line)
        return False

    def _fail_request_in(self, line: bytes, failure: HttpFailure) -> bool:
        """Fail the request that an unreadable line answers. Its id is at one end of the line."""
        edges = line[:_EDGE_BYTES] + line[-_EDGE_BYTES:]
        for id in _ID.findall(edges) if b'"jsonrpc"' in edges else ():
            if response := self._pending.get(id.decode()):
                fail(response, failure)
                return True
        return False

    def _note_stray(self, line: bytes) -> None:
        if line and not self._stray:
            self._stray = self._shown(line[:_STDERR_KEPT_BYTES])[:100] or "?"
            self._warn(f"{self._name} prints text that is not MCP to stdout. It is ignored.")
        self._stray_lines += 1
        if self._stray_lines > STRAY_LINES:
            self._stop("floods stdout with text that is not MCP, and was stopped.")

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1 and not self.ended:
            loop = asyncio.get_running_loop()
            loop.call_later(LAST_WORDS_S, self._quit, "closed its output.")

    def process_exited(self) -> None:
        self._exited.set()
        # Its last output may still be in the pipes, which a program that it started can hold open.
        asyncio.get_running_loop().call_later(LAST_WORDS_S, self._quit, "exited.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._quit("exited.")

    def _quit(self, how: str) -> None:
        code = self._process.get_returncode() if self._process else None
        if code is not None:
            how = f"exited with code {code}." if code >= 0 else f"died of signal {-code}."
        self.has_quit = self.has_quit or not self.ended
        self._stop(how)

    def _stop(self, what_it_did: str) -> None:
        """End the link because of the child, and with it every process in the child's group."""
        if self.ended:
            return
        cause = f"{self._name} {what_it_did}"
        self._warn(cause)
        self._end(HttpFailure("lost", cause))
        self._signal(kill=True)

    def _signal(self, *, kill: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._pid, signal.SIGKILL if kill else signal.SIGTERM)

    def _shown(self, output: bytes) -> str:
        text = _COLOUR.sub("", output.decode(errors="replace"))
        return redactor(self.secrets)(text).strip()

    def explained(self, cause: str) -> str:
        """Add the child's output. It is never added to a call's error, as it may hold a payload."""
        if self._name not in cause:
            cause = f"{self._name} has not answered as an MCP server. {cause}"
        if stderr := self._shown(self._stderr):
            # Node prints the cause above a long trace, and Python below it.
            errors = [found[0] for found in _ERROR_LINE.finditer(stderr[:-_SHOWN_CHARS])]
            tail = stderr[-_SHOWN_CHARS:]
            if errors and not _ERROR_LINE.search(tail):
                tail = f"{errors[-1][: _SHOWN_CHARS // 2]} ... {tail[-_SHOWN_CHARS // 2 :]}"
            cause += f" Its stderr ends: {scrub(tail)}"
        if self._stray:
            cause += f" On stdout it printed: {scrub(self._stray)}"
        return cause

    async def close(self, headers: Mapping[str, str]) -> None:
        """Close the child's input, and then signal it, as the specification asks."""
        running = self._process and not self.ended
        await super().close(headers)
        if not self._process:
            return
        try:
            if running:
                self._input.close()
                if not await self._exits():
                    self._signal(kill=False)
                    await self._exits()
        finally:
            if running:
                self._signal(kill=True)
        await self._exits()
        self._process.close()

    async def _exits(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), EXIT_S)
        return self._exited.is_set()
