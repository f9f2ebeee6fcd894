"""The example files, and what only a program of its own can show of the SDK."""

import asyncio
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SERVER = (
    "intentmesh.api",
    "intentmesh.delegation",
    "intentmesh.components",
    "intentmesh.storage",
    "intentmesh.hosts.serve.server",
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


async def python(code, **env):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-W", "always::ResourceWarning", "-c", code),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=os.environ | env,
    )
    try:
        output = (await asyncio.wait_for(process.communicate(), 90))[0].decode()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, output
    return output.strip()


def test_the_docs_show_the_example_files_and_they_fit_in_15_lines():
    files = [(ROOT / "examples" / name).read_text() for name in ("agent.py", "caller.py")]
    assert blocks("sdk.md", "python")[:2] == files
    assert len(files[0].splitlines()) <= 15
    assert len([line for file in files for line in file.splitlines() if line]) <= 15


async def test_importing_the_sdk_imports_no_server_and_the_package_alone_nothing():
    code = (
        "import sys; old = set(sys.modules); import intentmesh; print(*set(sys.modules) - old)"
        "\nfrom intentmesh import *; Agent('a'), Client(), AsyncClient(); print(*sys.modules)"
    )
    alone, with_sdk = (await python(code)).splitlines()
    assert alone == "intentmesh"
    heavy = (*SERVER, "starlette", "uvicorn", "numpy", "boto3", "jwt", "aiohttp", "mcp")
    assert [name for name in with_sdk.split() if name.startswith(heavy)] == []


async def test_a_forked_worker_uses_the_client_that_it_inherited(start_peer):
    gateway = await start_peer({"status": "ok", "result": 1})
    code = (
        "import os, sys, warnings; from intentmesh import Client; warnings.simplefilter('ignore')\n"
        "mesh = Client(); mesh.delegate('work')\n"
        "if os.fork() == 0: sys.exit(mesh.delegate('work').result + 6)\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]), mesh.delegate('work').result)"
    )
    assert await python(code, INTENTMESH_URL=gateway.url) == "7 1"
    assert len(gateway.calls) == 3
