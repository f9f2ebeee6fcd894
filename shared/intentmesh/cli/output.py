"""Everything that commands print. Strings go out as text: never as markup, never as escapes."""

import codecs
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from intentmesh.cli.text import clean, clean_json, clean_lines
from intentmesh_core.model.decimals import write_json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_PIPED_WIDTH = 10_000  # so that a row stays one line for grep
_COLOURS = {
    "green": "ok closed up verified trusted",
    "yellow": "accepted in_progress half_open degraded draining drained unverified timeout unread",
    "cyan": "confirm cancelled running",
    "red": "error unknown schema_mismatch rejected refused open down denied suspicious no_route",
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words.split()}


class StateCell(NamedTuple):
    """A table cell that holds one of the mesh's own words, coloured by what it means."""

    word: str
    colour: str = ""


def show_json(value: Any, *, indent: int | None = 2) -> None:
    print(clean_json(write_json(value, indent=indent, ensure_ascii=True).decode()), flush=True)


def report(value: Any, line: str, as_json: bool) -> None:
    """What a command did: the mesh's reply for a program, or one line for a person."""
    if as_json:
        show_json(value)
    else:
        echo(line)


def echo(line: object = "", *, colour: str | None = None, bold: bool = False) -> None:
    typer.secho(clean(line), fg=colour, bold=bold or None)


def echo_stderr(line: object, *, colour: str | None = None) -> None:
    """Print to stderr, so that a pipe reads only the result."""
    typer.secho(clean(line), fg=colour, err=True)


def show_notes(notes: Iterable[str]) -> None:
    for remark in notes:
        echo_stderr(f"note: {remark}", colour="yellow")


def show_value(value: Any) -> None:
    """A result or payload: text as it is, anything else as JSON."""
    if isinstance(value, str):
        print(clean_lines(value))
    elif codecs.lookup(sys.stdout.encoding).name == "utf-8":
        print(clean_json(write_json(value, indent=2).decode()))
    else:  # Python's escape for a character that the encoding lacks is not JSON
        show_json(value)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """A column whose title starts with `>` is aligned to the right."""
    from rich.table import Table
    from rich.text import Text

    def cell(value: object) -> Text:
        if isinstance(value, StateCell):
            return Text(clean(value.word), style=value.colour or _COLOUR_OF.get(value.word, ""))
        return Text("-" if value is None or value == "" else clean(value))

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for title in columns:
        right = title.startswith(">")
        grid.add_column(title.lstrip(">"), justify="right" if right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(cell, row))
    return grid


def show_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = ""
) -> None:
    grid = table(columns, rows)
    if grid.row_count:
        console().print(grid)
    elif empty:
        echo(empty)


def show_fields(fields: dict[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if value not in (None, ""):
            echo(f"{name:<{width}}  {value}")


@contextmanager
def spinner(label: str) -> Iterator[Callable[[str], None]]:
    """A spinner and the time so far, if stderr is a terminal. It gives a way to relabel it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console(stderr=True), transient=True) as progress:
        task = progress.add_task(clean(label), total=None)
        yield lambda text: progress.update(task, description=clean(text))
