"""Commands that write what a config needs: a first file, a token, the schema."""

import json
import secrets
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from intentmesh.cli.options import ConfigPath, Json
from intentmesh.cli.output import echo, report, show_json
from intentmesh.cli.text import clean
from intentmesh_core.model.digests import token_digest
from intentmesh_core.model.errors import invalid


def init(
    path: ConfigPath = Path("mesh.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    as_json: Json = False,
) -> None:
    """Write a first mesh.yaml."""
    path = path / "mesh.yaml" if path.is_dir() else path
    try:
        with path.open("wb" if force else "xb") as file:
            file.write(files("intentmesh.cli").joinpath("starter.yaml").read_bytes())
    except FileExistsError:
        raise invalid("exists", f"{path} exists. Name another file, or add --force.") from None
    except OSError as error:
        raise invalid("unwritable", f"{path}: {error.strerror}. Name another file.") from None
    line = f"Wrote {path}. Put your agents in it, then run: intentmesh serve --config {path}"
    report({"path": clean(path)}, line, as_json)


def token(
    caller: Annotated[str, typer.Argument(help="The caller's id.")] = "my-caller",
    operator: Annotated[bool, typer.Option("--operator", help="Make it an operator.")] = False,
    as_json: Json = False,
) -> None:
    """Make a caller's token, and the digest that goes in mesh.yaml. Nothing is stored."""
    secret = f"im_{secrets.token_urlsafe(32)}"
    digest = token_digest(secret)
    if as_json:
        show_json({"token": secret, "token_sha256": digest})
        return
    echo("Give the caller this token. It is not shown again.")
    echo()
    echo(f"  {secret}", bold=True)
    echo()
    echo("Add this under `callers:` in mesh.yaml.")
    echo()
    echo(f"  - id: {json.dumps(caller)}")
    echo(f"    token_sha256: {digest}")
    if operator:
        echo("    role: operator")


def schema(as_json: Json = False) -> None:
    """Print the JSON Schema of mesh.yaml, for editors."""
    show_json(config_schema())


def config_schema() -> dict[str, Any]:
    from intentmesh_core.catalogue.catalogue import MeshFile

    described = MeshFile.model_json_schema()
    described["properties"]["$schema"] = {"type": "string"}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "mesh.yaml"}
    return head | described | head
