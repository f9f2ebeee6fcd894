"""The stack that `sam deploy` makes from a folder. Cheap to import."""

import tomllib
from pathlib import Path

from intentmesh_core.model.errors import invalid


def from_samconfig(folder: Path) -> str | None:
    return deploy_parameters(folder).get("stack_name")


def deploy_parameters(folder: Path) -> dict[str, str]:
    path = folder / "samconfig.toml"
    try:
        default = tomllib.loads(path.read_text()).get("default", {})
        return {
            name: str(value)
            for command in ("global", "deploy")
            for name, value in default.get(command, {}).get("parameters", {}).items()
        }
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, AttributeError) as error:
        message = f"{path} cannot be read: {error}. Mend it, or name the stack with --stack."
        raise invalid("bad_samconfig", message) from error
