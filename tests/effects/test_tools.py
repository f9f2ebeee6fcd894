"""A slip in a request never runs a tool with the wrong arguments."""

import pytest

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.mcp.tools import Tool, arguments_for
from intentmesh_core.model.envelope import Envelope


def arguments(name, **request):
    schema = {"properties": {name: {"type": "string"}}, "required": [name]}
    return Tool.listed({"inputSchema": schema}).arguments(Envelope(intent="tool", **request))


@pytest.mark.parametrize("name", ["path", "repo_path", "fileName", "url"])
def test_a_sentence_does_not_fill_a_location(name):
    with pytest.raises(HttpFailure, match=name):
        arguments(name, text="create a directory")


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("path", "text", "reports"),
        ("path", "text", "/home/ada/my reports"),
        ("path", "payload", "my reports"),
        ("profile", "text", "likes long walks"),
    ],
)
def test_other_text_still_fills_the_one_argument(name, field, value):
    assert arguments(name, **{field: value}) == {name: value}


@pytest.mark.parametrize("name", ["path", "query"])
@pytest.mark.parametrize("fields", [["payload"], ["text"], ["payload", "text"]])
def test_arguments_that_come_as_json_text_are_decoded(name, fields):
    assert arguments(name, **dict.fromkeys(fields, f'{{"{name}":"a"}}')) == {name: "a"}


@pytest.mark.parametrize(
    ("name", "payload"),
    [("query", ""), ("query", " "), ("query", "{'query': 'a'}"), ("path", '{"folder": "a"}')],
)
def test_a_blank_or_broken_payload_fills_no_argument(name, payload):
    with pytest.raises(HttpFailure, match=name):
        arguments(name, payload=payload)


def test_a_blank_payload_leaves_the_argument_to_the_text():
    assert arguments("query", payload="", text="otters") == {"query": "otters"}


@pytest.mark.parametrize("document", ['{"age": 3}', "{ user { name } }"])
def test_a_document_in_braces_stays_a_string(document):
    assert arguments("query", payload=document) == {"query": document}


def test_an_argument_in_another_spelling_is_named_and_other_extras_pass():
    schema = {"type": "object", "properties": {"path": {}, "dryRun": {"type": "boolean"}}}
    with pytest.raises(HttpFailure, match="no argument 'dry_run': write 'dryRun'"):
        arguments_for(schema, Envelope(intent="edit", payload={"path": "a", "dry_run": True}))
    extra = {"path": "a", "note": "b"}
    assert arguments_for(schema, Envelope(intent="edit", payload=extra)) == extra
