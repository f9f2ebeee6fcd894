"""A request's words never become the name of a file."""

import pytest

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.mcp.tools import Tool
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
