"""Follows a page of the manual as a reader would, in one real shell.

| Block | What is done |
|---|---|
| `sh` | Each command must exit 0, or as its `# exits N` says. One that ends in `&` must listen. |
| `python` | It is run as a program. |
| `yaml` | It is applied to the mesh, over the page's starting config, and must cause no warning. |
| `text`, `json` | It is all that the block before it printed. `…` stands for anything. |
| `nginx` | It is served by nginx. |
| `csv` | It is saved as cases.csv before the page starts. |

Any other block is an error.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import signal
import socket
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.meshes import eventually

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")

# The starts of the commands and blocks that are not run from their pages, and why.
NOT_RUN = {
    "make test": "It is what runs these tests, as is `make test-stack`.",
    "make demo": "It installs. commands.md runs its `intentmesh demo`.",
    "make frameworks": "It installs. `make test-frameworks` runs it before the guides.",
    "make invoke": "It builds and deploys a stack of its own. tests/aws runs each of its events.",
    "sam build": "`make test-stack` runs it before the tests.",
    "sam deploy": "It needs AWS. Before the page, it is run on the emulator, without the model.",
    "(cd layers/semantic": "It installs a model, and needs AWS. `make validate` lints its stack.",
    "sam local invoke": "It needs Docker.",
    "./run_tck.py": "It belongs to the A2A conformance kit, which is another repository.",
    "flowchart": "It is a diagram.",
}


class Block(NamedTuple):
    language: str
    text: str
    shown: str | None = None  # its output


def blocks(page):
    found = []
    fenced = re.compile(r"^ *(```+|~~~+)(.*)\n((?s:.*?))^ *\1$", re.MULTILINE)
    prose = fenced.sub("", page.read_text())
    assert not re.search(r"```|~~~|\n\n    ", prose), f"{page.name}: put all code between fences."
    for _, language, text in fenced.findall(page.read_text()):
        last = found[-1] if found else Block("", "")
        if language in ("text", "json") and last.language in ("sh", "python") and not last.shown:
            found[-1] = last._replace(shown=text)
        else:
            found.append(Block(language, text))
    return found


def commands(script):
    command = ""
    for line in script.splitlines(keepends=True):
        command += line
        with suppress(ValueError):  # a quote is still open
            if shlex.split(command, comments=True) and not line.endswith("\\\n"):
                yield command.strip()
                command = ""
    assert not shlex.split(command, comments=True), command


def is_run(text):
    return not text.startswith(tuple(NOT_RUN))


def fits(printed, shown):
    """Whether `printed` is what a page shows, apart from white space and JSON's timings."""

    def bare(text):
        return re.sub(r'(?<=_ms":)[\d.]+', "0", "".join(text.split()))

    pattern = ".*".join(map(re.escape, bare(shown).split("…")))
    return bool(re.fullmatch(pattern, bare(printed)))


class Reader:
    """`swaps` maps a page's placeholders and outside addresses to their local stand-ins."""

    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        self.swaps, self.config = {}, {}
        self._ports, self._numbers = {}, count()

    async def start(self):
        (self.folder / ".venv").symlink_to(sys.prefix)
        for path in (ROOT / "examples").rglob("*.*"):
            if path.suffix in (".py", ".yaml", ".json"):
                copy = self.folder / path.relative_to(ROOT)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(self._on_free_ports(path.read_text()))
        self.save(".curlrc", "fail-with-body\n")
        env = {name: value for name, value in os.environ.items() if "INTENTMESH" not in name}
        env |= {"PATH": f"{sys.prefix}/bin:{env['PATH']}", "CURL_HOME": str(self.folder)}
        env |= {"INTENTMESH_URL": self.localised("http://127.0.0.1:8420"), "COLUMNS": "120"}
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        self._shell = await asyncio.create_subprocess_exec(
            "bash", "-o", "pipefail", cwd=self.folder, env=env, start_new_session=True, **pipes
        )
        self._cleanup.push_async_callback(self._shell.wait)
        self._cleanup.callback(os.killpg, self._shell.pid, signal.SIGKILL)
        return self

    def _on_free_ports(self, text):
        def free(match):
            if match[0] not in self._ports:
                # While it is bound but not listening, only a server that asks for it can have it.
                held = self._cleanup.enter_context(socket.socket())
                held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                held.bind(("127.0.0.1", 0))
                self._ports[match[0]] = str(held.getsockname()[1])
            return self._ports[match[0]]

        return re.sub(r"(?:(?<=127\.0\.0\.1:)|(?<=--port )|(?<= port=))\d{4}\b", free, text)

    def localised(self, text):
        for shown, local in self.swaps.items():
            text = text.replace(shown, local)
        outside = re.findall(r"https?://(?!127\.0\.0\.1:)\S+", text)
        assert not outside, f"Give {outside} a stand-in on loopback."
        return self._on_free_ports(text)

    def save(self, name, text):
        (self.folder / name).write_text(self.localised(text))

    async def run(self, command, port=None):
        """Run one command, and return its stdout and stderr together.

        A server must listen on `port`, or else on the one that its `--port` names.
        """
        command, log = self.localised(command), self.folder / f".printed-{next(self._numbers)}"
        self._shell.stdin.write(f"{{ {command}\n}} >{log} 2>&1 </dev/null; echo $?\n".encode())
        code = (await self._shell.stdout.readline()).decode().strip()
        expected = re.search(r"# exits (\d+)", command)
        assert code == (expected[1] if expected else "0"), f"{command}\n{log.read_text()}"
        if not command.endswith("&"):
            return log.read_text()
        port = port or int(re.search(r"--port (\d+)", command)[1])

        async def listens():
            await self.run(f"kill -0 $! || {{ cat {log}; false; }}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        await eventually(listens, 60)
        return ""

    async def do(self, block):
        if block.language == "sh":
            printed = "".join([await self.run(c) for c in commands(block.text) if is_run(c)])
        elif block.language == "python":
            self.save("example.py", block.text)
            printed = await self.run("python -W always::ResourceWarning example.py")
        elif block.language == "yaml":
            printed = await self.apply(block.text)
        elif block.language == "nginx":
            printed = await self.start_nginx(block.text)
        else:
            raise AssertionError(f"Nothing runs this block, and it is no one's output: {block}")
        if block.shown is not None:
            assert fits(printed, self.localised(block.shown)), f"{block.text}printed\n{printed}"
        return printed

    async def apply(self, shown):
        rest = {k: v for k, v in self.config.items() if k not in yaml.safe_load(shown)}
        self.save("shown.yaml", shown + (yaml.safe_dump(rest) if rest else ""))
        printed = await self.run("intentmesh apply shown.yaml --json")
        notes = json.loads(printed[printed.index("{") :])["notes"]
        # An excerpt need not list an operator.
        assert all("`role: operator`" in note for note in notes), f"{shown}caused {notes}"
        return printed

    async def start_nginx(self, server):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        folders = "".join(f"{kind}_temp_path {kind};\n" for kind in kinds)
        main = "daemon off; master_process off; pid nginx.pid; events {}\n"
        self.save("nginx.conf", f"{main}http {{ access_log off;\n{folders}{server}}}\n")
        port = int(re.search(r"listen 127\.0\.0\.1:(\d+)", self.localised(server))[1])
        return await self.run(f'{NGINX} -e stderr -p "$PWD" -c nginx.conf &', port)

    async def follow(self, page, after=None):
        """`after` maps words of a block to a check that must come true once that block has run."""
        after = dict(after or {})
        for block in blocks(page):
            if block.language == "csv":
                self.save("cases.csv", block.text)
        for block in blocks(page):
            if block.language == "sh" or (block.language != "csv" and is_run(block.text)):
                await self.do(block)
            for words in [words for words in after if words in block.text]:
                await eventually(after.pop(words))
        assert not after
