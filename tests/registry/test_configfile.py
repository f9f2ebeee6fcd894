import json
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentmesh.admin.config.configfile import ConfigError, load_config, parse_config
from intentmesh_core.catalogue.config import SecretRef
from intentmesh_core.model.errors import MeshError

EXAMPLE = Path(__file__).parents[2] / "examples" / "mesh.yaml"
CLEAN = """\
peers:
  - id: a
    url: http://127.0.0.1:1/
    trust: provisionally-trusted
    skills:
      - id: café
        description: Smile 😀
        cost_usd: 0.002
        idempotent: true
"""
AS_DATA = parse_config(CLEAN.encode(), "f").model_dump(mode="json", exclude_unset=True)
PEER = "peers:\n- id: a\n  url: http://a.example/\n"
SECRET = "sk-live-51HxQ7pL9zzTOPSECRET"


def parse(text):
    return parse_config(text.encode(), "mesh.yaml")


def problem(text):
    with pytest.raises(ConfigError) as refusal:
        parse(text)
    return refusal.value.message


@pytest.mark.parametrize(
    "raw",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="bom"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param(CLEAN.replace("\n", "\r\n\r\n").encode(), id="crlf-and-blank-lines"),
        pytest.param(f"---\n{CLEAN}---\n".encode(), id="document-markers"),
        pytest.param(CLEAN.replace("provisionally-t", "Provisionally_T").encode(), id="enum-case"),
        pytest.param(CLEAN.replace("true", "Yes").encode(), id="yes"),
        pytest.param(CLEAN.replace("0.002", "2e-3").encode(), id="exponent"),
        pytest.param(f"{CLEAN}    auth:\nrouter:\ncallers: ~\n".encode(), id="empty-sections"),
        pytest.param(json.dumps(AS_DATA, indent="\t").encode("utf-8-sig"), id="json-with-tabs"),
        pytest.param(json.dumps({"$schema": "x"} | AS_DATA).encode(), id="json-with-schema"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(raw):
    assert parse_config(raw, "f") == parse(CLEAN)


@pytest.mark.parametrize(
    "id", ["no", "on", "1.0", "1.10", "007", "0x1F", "1e3", "12:30", "2030-01-01", "null", "True"]
)
def test_an_id_is_never_retyped(id):
    skills = f"  skills: [{{id: {id}, keywords: [{id}]}}]\n"
    peer = parse(PEER.replace("id: a", f"id: {id}") + skills).peers[0]
    assert (peer.id, peer.skills[0].id, peer.skills[0].keywords) == (id, id, [id])


@pytest.mark.parametrize("digest", ["0" * 63 + "7", "1" * 30 + "e" + "2" * 33, "AB" * 32])
def test_a_digest_is_read_as_written_in_lower_case(digest):
    assert parse(f"callers: [{{id: a, token_sha256: {digest}}}]").callers[0].token_sha256 == (
        digest.lower()
    )


def test_json_keeps_characters_that_yaml_would_refuse_or_fold():
    name = "a\x7f\x85\x9f \u2028 \uffffb"
    config = {"peers": [{"id": "a", "url": "http://a.example/", "name": name}]}
    assert parse(json.dumps(config, ensure_ascii=False)).peers[0].name == name


def test_a_key_with_a_colon_and_no_value_takes_its_default_inside_braces():
    assert parse("router: {max_attempts: , enabled: false}").router.max_attempts == 3


@pytest.mark.parametrize(
    ("place", "name", "shown"),
    [
        ("token_env", "A2A_TRANSLATOR_TOKEN_2", True),
        ("token_secret", "arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod/token", True),
        ("token_env", "ghp_16C7e42F292c6912E7710c838347Ae178B4a", False),
        ("token_secret", SECRET, False),
        ("token_parameter", "3f2b8c1e-0000-4a4a-9c9c-5d6e7f8a9b0c", False),
    ],
)
def test_a_secret_pasted_in_place_of_its_name_is_not_shown(place, name, shown):
    stored = SecretRef(**{place: name})
    assert stored.shown_name == (name if shown else f"that `{place}` names")
    written = f"{PEER}  auth: {{type: bearer, {place}: '{name}'}}"
    if shown:
        assert parse(written).peers[0].auth.shown_name == name
        return
    with pytest.raises(MeshError, match="looks like a secret") as refusal:
        parse(written)
    assert name not in refusal.value.message


def test_money_is_read_digit_for_digit():
    policy = parse('{"policy": {"max_root_cost_usd": 123456789.123456789}}').policy
    assert policy.max_root_cost_usd == Decimal("123456789.123456789")


def test_anchors_and_merge_keys_share_a_skill():
    first, second = (peer.skills[0] for peer in load_config(EXAMPLE).peers[:2])
    assert second.examples == first.examples
    assert (first.cost_usd, second.cost_usd) == (Decimal("0.002"), Decimal("0.001"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"{PEER}  trsut: trusted",
            "mesh.yaml:4: peers[0].trsut: is not a known key. Did you mean `trust`?",
        ),
        (
            f"{PEER}  skills:\n  - id: x\n    costUsd: 1",
            ":6: peers[0].skills[0].costUsd: is not a known key. Did you mean `cost_usd`?",
        ),
        (f"{PEER}  trsut:", ":4: peers[0].trsut"),
        ("\nmax_depth: 2", ":2: max_depth: is not a key at this level. Indent it under `policy`."),
        ('{\n"router": {\n"max_attempts": 0}}', ":3: router.max_attempts: must be at least 1."),
        (f"{PEER}  trust: high", ":4: peers[0].trust: must be 'verified', 'trusted'"),
        ("peers:\n- id: a", ":2: peers[0].url: is required"),
        (PEER.replace("http://", ""), ":3: peers[0].url: must be an http or https address"),
        (f"{PEER}  protocol: lambda", ":3: peers[0].url: must be a function's name or ARN"),
        (f"{PEER}  url: http://b.example/", ":4: Duplicate key `url`, first on line 3"),
        ('{"peers": [],\n"peers": []}', ":2: Duplicate key `peers`"),
        (PEER + PEER[7:], ":4: peers[1].id: is already used"),
        (f"{PEER}  skills:\n  - id: x\n  - id: x", ":6: peers[0].skills[1].id: is already used"),
        (
            f"callers:\n- {{id: a, token_sha256: {'a' * 64}}}\n"
            f"- {{id: b, token_sha256: {'A' * 64}}}",
            ":3: callers[1].token_sha256: is already used by 'a'",
        ),
        ("callers:\n- id: a\n  allow:\n  # - translate", ":3: `allow` is empty"),
        (f"{PEER}  auth: {{type: bearer}}", ":4: peers[0].auth: bearer needs token_env"),
        (f"{PEER}  auth: {{token_env: X}}", "or set `type: bearer`"),
        (
            f"{PEER}  skills:\n  - id: x\n    cost_usd: 0,5",
            ":6: peers[0].skills[0].cost_usd: must be a plain number",
        ),
        (
            f"{PEER}  skills:\n  - id: x\n    examples:\n    - note: this",
            ":7: peers[0].skills[0].examples[0]: must be text. Put it in quotes",
        ),
        ("policy: {allow_origins: ['http://a/b']}", "must be one origin"),
        ("router: {min_confidence_threshold: .nan}", "must be a plain number"),
        ("router:\n\tenabled: true", "Indent with spaces"),
        ("```yaml\npeers: []\n```", "Remove the Markdown fence"),
        (f"{PEER}  name: a: b", "Quote text that holds"),
        ("peers: !!python/object:os.system []", "tags are not supported"),
        ("peers: []\n---\npeers: []", ":3: A second document"),
        ('// mine\n{\n"peers": []}', "Start a comment with #"),
        ('{"peers": [], // mine\n"callers": []}', "Start a comment with #"),
        (f"<<<<<<< HEAD\n{PEER}=======\n>>>>>>> other", "Resolve the merge conflict"),
        ("peers:\n  -id: a\n   url: http://a.example/", "Put a space after the dash"),
        (PEER + "  auth: {type: bearer, token_env: ${TOKEN}}", "is not expanded"),
        (PEER.replace("a.example", "${HOST}"), ":3: `url`: ${...} is not expanded"),
        (PEER + "  skills: [{id: x, description: Reads, writes}]", ":4: A key inside { } has no"),
        (PEER + "  skills: [{id: x, cost_usd: 0,5}]", "write a number as in 0.25"),
        (PEER + "  auth: {type:bearer}", "put a space after each colon"),
        ('{"peers": [{"id": null, "url": "http://a.example/"}]}', "peers[0].id: is required"),
        ("- a", "must be a mapping"),
        (" \n", "the file is empty"),
    ],
)
def test_an_error_names_the_line_the_field_and_the_fix(text, expected):
    assert expected in problem(text)


def test_every_problem_is_reported_in_order_of_line():
    lines = problem(f"{PEER}  trust: x\nrouter: {{enabled: maybe}}").splitlines()
    assert [line.split(":")[1] for line in lines] == ["4", "5"]


def test_a_missing_file_says_how_to_get_one(tmp_path):
    with pytest.raises(ConfigError, match=r"gone\.yaml: No such file.*intentmesh init"):
        load_config(tmp_path / "gone.yaml")


def test_text_in_a_legacy_encoding_is_refused_with_its_line():
    with pytest.raises(ConfigError, match=r"f:4: .*UTF-8"):
        parse_config(f"{PEER}  name: café x\n".encode("cp1252"), "f")


@pytest.mark.parametrize(
    "text",
    [
        f"callers: [{{id: a, token_sha256: {SECRET}}}]",
        f"callers: [{{id: a, token: {SECRET}}}]",
        f"callers: [{{id: a, {SECRET}}}]",
        f"callers: [{{{SECRET}: 1, {SECRET}: 2}}]",
        f"{PEER}  auth: {{type: bearer, token_env: {SECRET}}}",
        f"{PEER}  auth: Bearer {SECRET}",
        f"{PEER}  auth: {{type: {SECRET}}}",
        f"{PEER}  auth: *{SECRET}",
        f"{PEER}  auth: !{SECRET} x",
        f'{PEER}  auth: "{SECRET}',
        PEER.replace("//", f"//me:{SECRET}@"),
    ],
)
def test_an_error_never_repeats_a_pasted_secret(text):
    assert "TOPSECRET" not in problem(text)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            id="alias-bomb",
        ),
        pytest.param(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", id="repeated-text"),
        pytest.param("[" * 1_000_000, id="nesting"),
    ],
)
def test_a_file_past_a_limit_is_refused_by_name(text):
    assert "the limit of" in problem(text)


def test_nesting_through_aliases_is_an_ordinary_error():
    chain = "".join(f"- &a{n + 1} {'[' * 90}*a{n}{']' * 90}\n" for n in range(60))
    assert "peers[0]: must be a mapping" in problem(f"peers:\n- &a0 x\n{chain}")


def test_an_alias_cannot_hold_itself():
    assert "no anchor" in problem("peers: &p [*p]")


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*"[]{},\n\t\"'#?|~", ": ", "- ", "  ", "&a ", "*a", "<<", "peers", "id", "---", "1"]
        )
    )
)
def test_any_text_is_read_or_refused_cleanly(pieces):
    with suppress(ConfigError):
        assert parse("".join(pieces)).peers == []
