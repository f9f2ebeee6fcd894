"""Reading mesh.yaml. An error names the file, the line, the field and the fix."""

from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from intentmesh.admin.config.yamltext import Document, YamlError
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import collector_paused
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.validation import (
    FAULTS_SHOWN,
    USER_INPUT,
    faults,
    shown_key,
    without_nulls,
)


class ConfigError(MeshError):
    """The config cannot be used. Its message has one line for each problem."""

    def __init__(self, *problems: str) -> None:
        super().__init__("invalid", "bad_config", "\n".join(problems))


class Config(NamedTuple):
    file: MeshFile
    document: Document  # knows the line of each value


def load_config(path: Path | str) -> MeshFile:
    return read_config_file(path).file


def parse_config(raw: bytes, name: str) -> MeshFile:
    return parse_located(raw, name).file


def read_config_file(path: Path | str) -> Config:
    try:
        with Path(path).open("rb") as file:
            raw = file.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"{path}: {error.strerror}. Name a config file, or write one with `intentmesh init`."
        ) from None
    return parse_located(raw, str(path))


def _value_problem(key: str, text: str, is_null: bool) -> str | None:
    """Find the slips that show only in how a value is written, which the schema cannot see."""
    if key.endswith("url") and "${" in text:
        return (
            f"`{shown_key(key)}`: ${{...}} is not expanded. Write the address out, and name a "
            "secret under `auth`."
        )
    if key == "allow" and is_null and not text:
        # Its entries were commented out. Reading that as absent would allow every intent.
        return "`allow` is empty. Write [] for no intent, or remove it for all."
    return None


def read_document(raw: bytes) -> Document:
    """Parse mesh.yaml, or a part of it. Raises `YamlError`."""
    return Document(
        raw, text_keys=("id", "intent"), schema_keys=("input_schema",), check=_value_problem
    )


@collector_paused()
def parse_located(raw: bytes, name: str) -> Config:
    """Read YAML or JSON. `name` is what errors call it."""
    if len(raw) > limits.CONFIG_BYTES:
        raise ConfigError(f"{name}: larger than the limit of {limits.CONFIG_BYTES >> 20} MiB.")
    # Refuse an empty file, which would remove every peer. Some editors empty a file as they save.
    if not raw.strip():
        raise ConfigError(
            f"{name}: the file is empty. For a mesh with no peers, write `peers: []`."
        )
    try:
        document = read_document(raw)
    except YamlError as error:
        raise ConfigError(f"{name}:{error.line}: {error}") from None
    data = {} if document.data is None else document.data
    if isinstance(data, dict):
        data.pop("$schema", None)  # how a JSON file names its schema to an editor
    try:
        return Config(
            MeshFile.model_validate(without_nulls(MeshFile, data), context=USER_INPUT), document
        )
    except ValidationError as error:
        found = sorted(faults(MeshFile, error), key=lambda fault: document.line_of(fault.at))
        problems = [f"{name}:{document.line_of(fault.at)}: {fault}" for fault in found]
        if error.error_count() > len(found) == FAULTS_SHOWN:
            problems.append(f"{name}: and {error.error_count() - FAULTS_SHOWN:,} more.")
        raise ConfigError(*problems) from None
