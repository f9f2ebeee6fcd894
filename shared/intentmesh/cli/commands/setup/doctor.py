"""`intentmesh doctor`: check a running mesh or a deployed stack from outside."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from intentmesh.cli import exits
from intentmesh.cli.client import CliClient
from intentmesh.cli.options import Json, Token, Url
from intentmesh.cli.output import echo, show_json
from intentmesh.cli.probe import probe
from intentmesh.cli.text import count
from intentmesh.hosts.aws.stack_name import from_samconfig
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.findings import Finding, ok, problem, warning

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def doctor(
    stack: Annotated[
        str | None,
        typer.Option(envvar="INTENTMESH_STACK", help="Check this AWS stack, as its deployer."),
    ] = None,
    with_probe: Annotated[
        bool, typer.Option("--probe", help="Also prove a replay and a job. No real skill runs.")
    ] = False,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Check a mesh, and say what to fix. It exits with 1 if there is a problem.

    With no target named, it checks the stack in ./samconfig.toml, or else the local mesh.
    """
    findings = []
    stack = stack or (None if url else from_samconfig(Path.cwd()))
    for finding in _findings(stack, url, token, with_probe):
        findings.append(finding)
        if not as_json:
            line = f"{finding.level:<8} {finding.subject}: {finding.message}"
            echo(line, colour=_COLOURS[finding.level])
    levels = [finding.level for finding in findings]
    if as_json:
        show_json({"findings": findings})
    else:
        problems, warnings = levels.count("problem"), levels.count("warning")
        echo(f"{count(problems, 'problem')}, {count(warnings, 'warning')}.", bold=True)
    if "problem" in levels:
        raise typer.Exit(exits.FAILED)


def _findings(
    stack: str | None, url: str | None, token: str | None, with_probe: bool
) -> Iterator[Finding]:
    if stack:
        from intentmesh.hosts.aws.stack import check_stack, outputs

        yield from check_stack(stack)
        url = url or outputs(stack)["Url"]
    client = CliClient(url, token)
    try:
        client.call("GET", "/readyz")
        yield ok("mesh", f"{client.url} can take a keyed call.")
    except MeshError as error:
        yield problem("mesh", error.message)
        return
    try:
        yield from _peers(client)
    except MeshError as error:
        if error.http not in (401, 403):
            yield problem("peers", error.message)
        else:  # without a token, a stack's own checks are still worth having
            advice = "They were not checked. Pass an operator's token with --token."
            yield (warning if stack and not (token or with_probe) else problem)("peers", advice)
        return
    if with_probe:
        yield from probe(client)


def _peers(client: CliClient) -> Iterator[Finding]:
    page: dict[str, Any] = {"next": ""}
    while page["next"] is not None:
        page = client.call("POST", "/v1/diagnosis", after=page["next"] or None)
        yield from map(Finding.model_validate, page["findings"])
