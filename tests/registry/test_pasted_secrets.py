"""A secret that is pasted into a peer's settings is refused, and is not repeated."""

import base64
import json
import random

import pytest

from intentmesh.admin.config.configfile import ConfigError, parse_config
from intentmesh_core.model.config_values import looks_pasted

KEY = "sk-live-9fK2mQ8xZp41LrT7vB3n"
OAUTH = {"type": "oauth2", "token_url": "https://id.example/", "client_id": "m", "token_env": "S"}
UUID = "3f2b8c1e-9d4a-4c7b-8e21-5a6f0d9c7b13"
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def parse(settings):
    entry = {"id": "a", "url": "https://a.example/"} | settings
    return parse_config(json.dumps({"peers": [entry]}).encode(), "mesh.yaml")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"headers": {"Authorization": f"Bearer {KEY}"}}, "`headers_from`"),
        ({"headers": {"X-Api-Key": "hunter2"}}, "`headers_from`"),
        ({"headers": {"Cookie": "id=hunter2"}}, "`headers_from`"),
        ({"headers": {"X-Tenant": KEY}}, "`headers_from`"),
        ({"headers": {"X-Tenant": "${TENANT}"}}, "not expanded"),
        ({"headers_from": {"X-Key": {"token_env": "A", "prefix": KEY}}}, "prefix: seems"),
        ({"headers_from": {"X-Key": {"prefix": "hunter2"}}}, "needs token_env"),
        (
            {"auth": OAUTH | {"token_url": "https://id.example/?client_secret=hunter2"}},
            "seems to",
        ),
        ({"auth": OAUTH | {"client_id": "mesh:9fK2mQ8xZp41LrT7vB3n"}}, "client_id: seems"),
        ({"auth": OAUTH | {"scope": KEY}}, "scope: seems"),
        ({"auth": OAUTH | {"audience": KEY}}, "audience: seems"),
        ({"auth": OAUTH | {"client_secret": KEY}}, "name it with `token_env`"),
        ({"auth": {"type": "bearer", "token": KEY}}, "name it with `token_env`"),
        ({"auth": {"type": "apikey", "token_env": "A", "header": KEY}}, "header: seems"),
        ({"auth": {"type": "bearer", "token_secret": "Bearer hunter2"}}, "like a secret"),
        ({"auth": {"type": "bearer", "token_env": "xQpLmZtRbKwVnHsYdFgJcA"}}, "like a secret"),
        ({"ca_pem": PEM + "-----BEGIN PRIVATE KEY-----\nhunter2"}, "never a private key"),
    ],
)
def test_a_pasted_secret_is_refused(settings, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        parse(settings)
    assert not any(secret in refusal.value.message for secret in ("9fK2mQ8x", "hunter2"))


@pytest.mark.parametrize(
    "settings",
    [
        {"headers": {"X-Tenant": UUID, "OpenAI-Organization": "org-9fK2mQ8xZp41LrT7vB3n"}},
        {"headers": {"X-Plan": "Basic tier", "X-Auth-Type": "oauth", "X-Max-Tokens": "9"}},
        {"auth": OAUTH | {"token_url": f"https://id.example/{UUID}/token?p=B2C_1_sign_in"}},
        {"auth": OAUTH | {"client_id": "0oa9fK2mQ8xZp41LrT7v", "audience": UUID}},
        {"auth": OAUTH | {"client_id": f"https://id.example/{UUID}"}},
        {"auth": OAUTH | {"scope": f"api://{UUID}/.default secrets:read"}},
        {"auth": {"type": "bearer", "token_env": "S3_V2_K8S_US_EAST_1_API_KEY"}},
        {"auth": {"type": "bearer", "token_secret": "intentmesh/us-east-1/k8s/myApiKeyV2"}},
        {"ca_pem": f"# Our root\nsubject=CN = Root\n{PEM}"},
    ],
)
def test_ids_and_names_are_accepted(settings):
    assert parse(settings).peers


def test_nearly_every_generated_token_looks_pasted():
    draw = random.Random(1)
    tokens = [base64.urlsafe_b64encode(draw.randbytes(24)).decode() for _ in range(1000)]
    assert sum(map(looks_pasted, tokens)) >= 990
