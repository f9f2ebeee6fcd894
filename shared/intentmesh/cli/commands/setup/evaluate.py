"""`intentmesh eval`: how well a config matches, with no mesh running and nothing delivered."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from intentmesh.admin.evaluating import evaluation
from intentmesh.admin.evaluating.cases import Case, read_cases
from intentmesh.admin.evaluating.dialogues import DialogueReport, match_dialogues, score_dialogues
from intentmesh.admin.evaluating.evaluation import (
    Confusion,
    EvaluationReport,
    MemoryBlobs,
    Progress,
)
from intentmesh.cli.commands.setup.check import read_config
from intentmesh.cli.exits import FAILED
from intentmesh.cli.options import Json, read_input
from intentmesh.cli.output import console, echo, echo_stderr, show_fields, show_json, show_table
from intentmesh.cli.text import count
from intentmesh.components.registry.matcher import Matcher, model_warning
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Telemetry
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile
from intentmesh_core.catalogue.merge import merge
from intentmesh_core.model import limits
from intentmesh_core.model.errors import invalid

_LINE_EVERY_S = 5


def _minimum_option(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        min=0, max=100, help=f"Exit 1 if {what} is lower: a share such as 0.85, or a percentage."
    )
    return option


def evaluate(
    cases: Annotated[
        str | None,
        typer.Argument(help="JSON Lines or CSV with `text` and `skill`; - reads stdin."),
    ] = None,
    config: Annotated[Path, typer.Option("--config", "-c", help="The config file.")] = Path(
        "mesh.yaml"
    ),
    cases_file: Annotated[str | None, typer.Option("--cases", help="The same as CASES.")] = None,
    min_accuracy: Annotated[float | None, _minimum_option("accuracy")] = None,
    min_recall: Annotated[float | None, _minimum_option("out-of-scope recall")] = None,
    max_wrong: Annotated[
        float | None,
        typer.Option(min=0, max=100, help="Exit 1 if more deliveries than this are wrong."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure matching on a file of cases. With none, cross-validate the config's examples."""
    catalogue = merge(MeshFile(), read_config(config).file, Catalogue())
    if unread := [peer.id for peer in catalogue.peers if peer.unread]:
        echo_stderr(f"warning: skills that are read from a peer are left out: {', '.join(unread)}.")
    given = None
    if source := cases or cases_file:
        given = read_cases(read_input(source, limits.CONFIG_BYTES), source, catalogue)
    with _progress() as progress:
        report = asyncio.run(_run(catalogue, given, progress))
    misses = [
        *_below_minimum("accuracy", report.accuracy, min_accuracy),
        *_below_minimum("out-of-scope recall", report.out_of_scope_recall, min_recall),
        *_above_maximum("wrong deliveries", report.wrong_deliveries, max_wrong),
    ]
    if as_json:
        show_json({"status": "error" if misses else "ok", **report.model_dump()})
    elif isinstance(report, DialogueReport):
        _show_dialogues(report)
    else:
        _show(report)
    if report.degraded:
        echo_stderr(f"warning: measured without the model. {report.degraded}", colour="yellow")
    elif warning := model_warning(catalogue):
        echo_stderr(f"warning: {warning}", colour="yellow")
    for miss in misses:
        echo_stderr(f"error: {miss}", colour="red")
    raise typer.Exit(FAILED if misses else 0)


async def _run(
    catalogue: Catalogue, cases: list[Case] | None, progress: Progress
) -> EvaluationReport | DialogueReport:
    http = HttpClient()
    matcher = Matcher(MemoryBlobs(), http, HostSecrets(), Telemetry())
    try:
        if cases is None:
            return await evaluation.cross_validate(matcher, catalogue, progress)
        if any(case.dialogue for case in cases):
            dialogues = await match_dialogues(matcher, catalogue, cases, progress)
            return score_dialogues(catalogue, dialogues)
        return await evaluation.evaluate(matcher, catalogue, cases, progress)
    finally:
        await http.close()


def _below_minimum(what: str, measured: float | None, minimum: float | None) -> list[str]:
    if minimum is None:
        return []
    if measured is None:
        raise invalid("bad_cases", f"No case measures {what}. Add some, or drop its minimum.")
    share = _as_share(minimum)
    return [] if measured >= share - 1e-12 else [f"{what} is {measured:.2%}, below {share:.2%}."]


def _above_maximum(what: str, measured: float | None, maximum: float | None) -> list[str]:
    if maximum is None or measured is None or measured <= _as_share(maximum) + 1e-12:
        return []
    return [f"{what} are {measured:.2%}, above {_as_share(maximum):.2%}."]


def _as_share(limit: float) -> float:
    return limit / 100 if limit > 1 else limit


@contextmanager
def _progress() -> Iterator[Progress]:
    """A bar for a person; for a log, a line every few seconds."""
    if sys.stderr.isatty():
        import rich.progress

        with rich.progress.Progress(console=console(stderr=True), transient=True) as bar:
            task = bar.add_task("Indexing", total=None)
            yield lambda done, total: bar.update(
                task, description="Matching", completed=done, total=total
            )
        return
    last = time.monotonic()

    def line(done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= _LINE_EVERY_S:
            last = time.monotonic()
            echo_stderr(f"Matched {done:,} of {total:,}.")

    yield line


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _show_confusions(pairs: list[Confusion]) -> None:
    if pairs:
        echo()
        show_table(
            ["Expected", "Matched", ">Cases", "For example"],
            [
                (pair.expected or "(none)", pair.matched or "(none)", pair.count, pair.example)
                for pair in pairs
            ],
        )


def _show_dialogues(report: DialogueReport) -> None:
    echo(f"{count(report.turns, 'turn')} in {count(report.dialogues, 'dialogue')}.")
    echo()
    scores = {
        "First turns": report.kinds["first"],
        "Follow-ups": report.kinds["follow_up"],
        "Switches": report.kinds["switch"],
        "All": report,
    }
    show_table(
        ["Kind", ">Turns", ">Accuracy", ">Wrong skill"],
        [
            (kind, score.turns, _percent(score.accuracy), _percent(score.wrong_skill))
            for kind, score in scores.items()
        ],
    )
    _show_confusions(report.confused)


def _show(report: EvaluationReport) -> None:
    if report.cross_validated:
        echo(f"Cross-validated {count(report.in_scope, 'example')}.")
        echo("Out of scope here is an example with its own skill left out, which is a hard test.")
    else:
        echo(f"{count(report.in_scope, 'case')} in scope, {report.out_of_scope:,} out of scope.")
    echo()
    show_fields(
        {
            "Accuracy": _percent(report.accuracy),
            "Wrong skill": _percent(report.wrong_skill),
            "Out-of-scope recall": _percent(report.out_of_scope_recall),
            "Wrong deliveries": _percent(report.wrong_deliveries),
            "Right or among choices": _percent(report.reached),
            "Top-1, never refusing": _percent(report.top1),
            "Calibration error": _percent(report.calibration_error),
        }
    )
    _show_confusions(report.confused)
    echo()
    show_table(
        [
            ">matching.threshold",
            ">Accuracy",
            ">Wrong skill",
            ">Out-of-scope recall",
            ">Wrong deliveries",
        ],
        [
            (
                f"{'now ' if score.threshold == report.threshold else ''}{score.threshold:g}",
                *map(_percent, (score.accuracy, score.wrong_skill, score.out_of_scope_recall)),
                _percent(score.wrong_deliveries),
            )
            for score in report.thresholds
        ],
    )
    if report.calibration:
        echo()
        show_table(
            [">Confidence", ">Cases", ">Claimed", ">Right"],
            [
                (
                    f"{band.low:.1f} to {band.high:.1f}",
                    band.cases,
                    *map(_percent, (band.confidence, band.right)),
                )
                for band in report.calibration
            ],
        )
