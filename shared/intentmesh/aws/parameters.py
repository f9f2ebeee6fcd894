"""Secrets Manager and SSM, read through Powertools, which caches each value in memory."""

from functools import cache
from typing import Any

from aws_lambda_powertools.utilities.parameters import (
    GetParameterError,
    SecretsProvider,
    SSMProvider,
)
from botocore.exceptions import BotoCoreError

from intentmesh.aws import clients
from intentmesh.ports.runtime import SecretMissing
from intentmesh_core.catalogue.config import SecretRef


async def read(ref: SecretRef, *, max_age_s: int) -> tuple[str, str]:
    """Return a description of where the secret is kept, for error messages, and its value."""
    name = ref.token_secret or ref.token_parameter or ""
    where = f"The {'secret' if ref.token_secret else 'SSM parameter'} {ref.shown_name}"

    def fetch() -> Any:
        if ref.token_secret:
            return _secrets(clients.client("secretsmanager")).get(name, max_age=max_age_s)
        return _parameters(clients.client("ssm")).get(name, max_age=max_age_s, decrypt=True)

    try:
        value = await clients.in_thread(fetch)
    except (GetParameterError, BotoCoreError) as error:
        # Give only the error's code. A caller may see this, and AWS's message names the account.
        raise SecretMissing(
            f"{where} could not be read ({clients.error_code(error.__context__ or error)}). "
            "Check that it exists and that the mesh's role may read it."
        ) from error
    if not isinstance(value, str):
        raise SecretMissing(f"{where} is binary. Store it as text.")
    return where, value


@cache
def _secrets(client: Any) -> SecretsProvider:
    return SecretsProvider(boto3_client=client)


@cache
def _parameters(client: Any) -> SSMProvider:
    return SSMProvider(boto3_client=client)
