import pytest

from intentmesh.hosts.secrets import HostSecrets
from intentmesh.ports.runtime import SecretMissing
from intentmesh_core.catalogue.config import SecretRef
from tests.support.aws import client


async def test_a_secret_is_read_from_each_place_without_its_newline(aws, monkeypatch):
    monkeypatch.setenv("PEER_TOKEN", "one\n")
    client("secretsmanager").create_secret(Name=aws.name, SecretString="two\n")
    client("ssm").put_parameter(Name=f"/{aws.name}", Value="three", Type="SecureString")
    refs = [
        SecretRef(token_env="PEER_TOKEN"),
        SecretRef(token_secret=aws.name),
        SecretRef(token_parameter=f"/{aws.name}"),
    ]
    assert [await HostSecrets().read(ref) for ref in refs] == ["one", "two", "three"]


async def test_a_secret_is_fetched_once_for_many_calls(aws, moto):
    client("secretsmanager").create_secret(Name=aws.name, SecretString="value")
    secrets = HostSecrets()
    for _ in range(3):
        await secrets.read(SecretRef(token_secret=aws.name))
    assert [request.operation for request in moto.requests].count("GetSecretValue") == 1


@pytest.mark.parametrize("place", list(SecretRef.model_fields))
async def test_a_missing_secret_is_named(moto, place):
    with pytest.raises(SecretMissing, match="NO_SUCH_TOKEN"):
        await HostSecrets().read(
            SecretRef(**{place: "/" * (place == "token_file") + "NO_SUCH_TOKEN"})
        )


async def test_every_instance_gets_the_same_key_from_a_secret(aws):
    client("secretsmanager").create_secret(Name=aws.name, SecretString="x" * 64)
    [key] = {await HostSecrets(key_secret=aws.name).mesh_key() for _ in range(2)}
    assert len(key) == 32


async def test_a_damaged_key_file_is_never_used_or_replaced(tmp_path):
    (tmp_path / "key").write_bytes(b"short")
    with pytest.raises(SecretMissing, match="Restore it"):
        await HostSecrets(tmp_path / "key").mesh_key()
    assert (tmp_path / "key").read_bytes() == b"short"
