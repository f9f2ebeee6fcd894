"""`intentmesh check`: a config's errors and likely mistakes, with no mesh and no network."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from intentmesh.admin.config.configfile import Config, parse_located, read_config_file
from intentmesh.cli.exits import FAILED
from intentmesh.cli.options import ConfigPath, Json, read_input
from intentmesh.cli.output import echo, show_json, spinner
from intentmesh.cli.text import count
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile
from intentmesh_core.catalogue.merge import merge
from intentmesh_core.model import limits
from intentmesh_core.policy.config_warnings import ConfigWarning, find_warnings

ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="The config file, as for `serve`.")
]


def read_config(path: Path) -> Config:
    if str(path) == "-":
        return parse_located(read_input("-", limits.CONFIG_BYTES), "stdin")
    return read_config_file(path)


def check(
    path: ConfigPath = Path("mesh.yaml"),
    config: ConfigOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning.")] = False,
    as_json: Json = False,
) -> None:
    """Check a config (- reads stdin), and warn of likely mistakes."""
    path = config or path
    with spinner("Checking"):
        file, document = read_config(path)
        catalogue = merge(MeshFile(), file, Catalogue())
        found = [
            *find_warnings(catalogue),
            *_confusable_skills(catalogue),
            *_missing_model(catalogue),
        ]
    found.sort(key=lambda advice: document.line_of(advice.at))
    sizes = {"peer": len(file.peers), "skill": len(catalogue.offers), "caller": len(file.callers)}
    if as_json:
        warnings = [
            {"line": document.line_of(at), "code": code, "message": message}
            for at, code, message in found
        ]
        show_json({"status": "ok", **{f"{k}s": n for k, n in sizes.items()}, "warnings": warnings})
    else:
        for at, _, message in found:
            echo(f"{path}:{document.line_of(at)}: warning: {message}", colour="yellow")
        sizes |= {"warning": len(found)} if found else {}
        echo(f"{path} is valid: {', '.join(count(n, noun) for noun, n in sizes.items())}.")
    raise typer.Exit(FAILED if strict and found else 0)


def _missing_model(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    if catalogue.matching.semantic or catalogue.matching.fallback_mode == "never":
        from intentmesh.components.registry.matcher import model_warning

        if message := model_warning(catalogue):
            yield ConfigWarning(("matching", "semantic"), "no_model", message)


def _confusable_skills(catalogue: Catalogue) -> Iterator[ConfigWarning]:
    if len(catalogue.offers) < 2:
        return
    from intentmesh_core.matching.overlap import confusable

    places = {
        skill.id: ("peers", peer_place, "skills", place)
        for peer_place, peer in enumerate(catalogue.peers)
        for place, skill in enumerate(peer.skills)
    }
    for one, other in confusable(catalogue):
        message = f"{one!r} and {other!r} cannot be told apart. Give each examples of its own."
        yield ConfigWarning(places[other], "confusable", message)
