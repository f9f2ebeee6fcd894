"""A deployed stack, opened with the deployer's own AWS credentials."""

from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError
from pydantic.alias_generators import to_pascal

from intentmesh.aws import clients
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh.hosts.aws.stack_name import deploy_parameters
from intentmesh.mesh import Mesh
from intentmesh_core.model.errors import MeshError, not_found


def open_stack(name: str) -> Mesh:
    """The stack's mesh, run in this process on the stack's own store, or `MeshError`."""
    saved = deploy_parameters(Path.cwd())
    if saved.get("stack_name") == name:  # use the profile and region of `sam deploy`
        clients.choose(profile=saved.get("profile"), region=saved.get("region"))
    found = outputs(name) | {"Stack": name}
    try:
        return StackSettings(
            *(found[to_pascal(field)] for field in StackSettings._fields)
        ).open_mesh()
    except KeyError:
        message = f"{name!r} is not an intentmesh stack, or is still being created. See --stack."
        raise not_found("no_such_stack", message) from None


def outputs(name: str) -> dict[str, str]:
    try:
        cloudformation = clients.client("cloudformation", read_timeout_s=20)
        stack = cloudformation.describe_stacks(StackName=name)["Stacks"][0]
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
    return {row["OutputKey"]: row["OutputValue"] for row in stack.get("Outputs", [])}
