"""docs/commands.md, from the definitions that `--help` also shows."""

from collections.abc import Iterator
from typing import Any

import typer

from intentmesh.cli import COMMANDS, app

INTRODUCTION = """\
# Commands

<!-- `make docs` writes this page from the commands in intentmesh/cli. Edit those. -->

This page lists every command of `intentmesh`, with its options. [Command line](cli.md) explains
what they have in common: `--url`, `--token`, `--json` and the exit codes.
"""
COMMON_OPTIONS = ("--url", "--token", "--json")


def all_commands() -> Iterator[tuple[str, Any]]:
    """Each command and subcommand, with its full name."""
    root: Any = typer.main.get_command(app)
    context = root.make_context("intentmesh", ["demo"], resilient_parsing=True)
    for name in COMMANDS:
        _, command, _ = root.resolve_command(context, [name])
        yield name, command
        for inner_name, inner in getattr(command, "commands", {}).items():
            yield f"{name} {inner_name}", inner


def page() -> str:
    index = [f"| [`{name}`](#{name}) | {summary} |" for name, (_, _, summary) in COMMANDS.items()]
    parts = [INTRODUCTION, _table("| Command | Does |", index)]
    for name, command in all_commands():
        parts += [f"{'###' if ' ' in name else '##'} `{name}`\n", f"{command.help}\n"]
        if rows := [_row(one) for one in command.params if one.opts[0] not in COMMON_OPTIONS]:
            parts.append(_table("| Argument | Default | Meaning |", rows))
    return "\n".join(parts)


def _table(head: str, rows: list[str]) -> str:
    return "\n".join([head, "|---" * (head.count("|") - 1) + "|", *rows, ""])


def _row(parameter: Any) -> str:
    if not parameter.help:
        raise ValueError(f"Give {parameter.opts[0]} a `help`.")
    value = (parameter.metavar or parameter.opts[0].rpartition("-")[2].upper()).strip("[]")
    if parameter.param_type_name == "argument":
        written = f"`{value}`"
    else:
        first, *others = parameter.opts + parameter.secondary_opts
        names = [first if parameter.is_flag else f"{first} {value}", *others]
        written = ", ".join(f"`{name}`" for name in names)
    default = "required" if parameter.required else ""
    if parameter.envvar:
        default = f"`${parameter.envvar}`"
    elif not (parameter.required or parameter.default is None or parameter.default is False):
        default = f"`{parameter.default}`"
    return f"| {written} | {default} | {parameter.help} |"
