import pytest
from werkzeug.wrappers import Response

from intentmesh.admin.config.configfile import load_config
from intentmesh.cli.commands.setup.apply import on_a_stack
from intentmesh.hosts.aws.stack import open_stack
from intentmesh.hosts.aws.stack_name import from_samconfig
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.model.errors import MeshError
from tests.support.aws import ROOT, pointed_at


def test_a_missing_stack_is_sought_in_the_region_that_sam_deploy_saved(moto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert from_samconfig(tmp_path) is None
    (tmp_path / "samconfig.toml").write_text(
        '[default.global.parameters]\nstack_name = "old"\n'
        '[default.deploy.parameters]\nstack_name = "mesh"\nregion = "eu-west-1"\n'
    )
    moto.intercept = lambda request, forward: _no_such_stack()
    with pytest.raises(MeshError, match=r"no stack 'mesh' in eu-west-1\. Run `sam deploy`"):
        open_stack(from_samconfig(tmp_path))


def _no_such_stack():
    return Response(
        "<ErrorResponse><Error><Code>ValidationError</Code></Error></ErrorResponse>", 400
    )


def test_missing_credentials_are_explained(moto):
    with (
        pointed_at(moto.url, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY=""),
        pytest.raises(MeshError, match=r"credentials\. Use the AWS profile"),
    ):
        open_stack("mesh")


@pytest.mark.parametrize("text", ["[default", "default = 1"])
def test_a_broken_samconfig_is_named(tmp_path, text):
    (tmp_path / "samconfig.toml").write_text(text)
    with pytest.raises(MeshError, match=r"samconfig\.toml cannot be read"):
        from_samconfig(tmp_path)


def test_what_works_only_on_one_machine_is_pointed_out_for_a_stack():
    file = load_config(ROOT / "examples/greeter.yaml")
    callers, address, secret = on_a_stack(file)
    assert "no one in" in callers and "private" in address and "token_secret" in secret
    auth = {"type": "bearer", "token_file": "/run/token"}
    entry = {"id": "a", "url": "https://a.example/", "auth": auth, "ca_file": "/etc/ca.pem"}
    _, token, certificates = on_a_stack(MeshFile(peers=[entry]))
    assert "`token_file`" in token and "`ca_pem`" in certificates
