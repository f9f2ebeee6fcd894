"""Generates the reference pages and the schema from the config's models and the commands."""

import json
from pathlib import Path

from docs.generate import commands, config_keys
from intentmesh.cli.commands.setup.files import config_schema

ROOT = Path(__file__).parents[2]


def generated_files() -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    schema = config_schema()
    return {
        "mesh.schema.json": json.dumps(schema, indent=2) + "\n",
        "docs/config-keys.md": config_keys.page(schema),
        "docs/commands.md": commands.page(),
    }
