"""A deployed stack, opened with the deployer's own AWS credentials."""

import asyncio
from pathlib import Path
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from pydantic.alias_generators import to_pascal

from intentmesh.aws import clients
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh.hosts.aws.stack_checks import StackChecks
from intentmesh.hosts.aws.stack_name import deploy_parameters
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.errors import MeshError, not_found
from intentmesh_core.model.findings import Finding, problem


def open_stack(name: str) -> Mesh:
    """The stack's mesh, run in this process on the stack's own store, or `MeshError`."""
    return stack_settings(name).open_mesh()


def stack_settings(name: str) -> StackSettings:
    saved = deploy_parameters(Path.cwd())
    if saved.get("stack_name") == name:  # use the profile and region of `sam deploy`
        clients.choose(profile=saved.get("profile"), region=saved.get("region"))
    found = outputs(name) | {"Stack": name}
    try:
        return StackSettings(*(found[to_pascal(field)] for field in StackSettings._fields))
    except KeyError:
        message = f"{name!r} is not an intentmesh stack, or is still being created. See --stack."
        raise not_found("no_such_stack", message) from None


def check_stack(name: str) -> list[Finding]:
    """What `intentmesh doctor` finds in a stack's settings and in its catalogue."""

    async def read_catalogue() -> Catalogue:
        mesh = open_stack(name)
        try:
            return (await mesh.registry.latest()).catalogue
        finally:
            await mesh.close()

    try:
        catalogue = asyncio.run(read_catalogue())
    except StoreUnavailable as error:
        return [problem("store", f"{error} Check your access to the stack's table and bucket.")]
    return list(StackChecks(_describe(name), catalogue).run())


def outputs(name: str) -> dict[str, str]:
    return {row["OutputKey"]: row["OutputValue"] for row in _describe(name).get("Outputs", [])}


def _describe(name: str) -> dict[str, Any]:
    try:
        cloudformation = clients.client("cloudformation", read_timeout_s=20)
        return dict(cloudformation.describe_stacks(StackName=name)["Stacks"][0])
    except (BotoCoreError, ClientError) as error:
        if clients.error_code(error) == "ValidationError":
            raise not_found(
                "no_such_stack",
                f"There is no stack {name!r} in {clients.session().region_name}. Run `sam deploy`, "
                "or choose another with --stack, or a running mesh with --url.",
            ) from error
        raise MeshError(
            "error",
            "stack_unreachable",
            f"The stack {name!r} could not be read: {str(error).rstrip('.')}. Use the AWS profile "
            "and region that deployed it, or name a running mesh with --url.",
        ) from error
