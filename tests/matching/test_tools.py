"""Finding a tool: skills with descriptions and input schemas, and no examples."""

import pytest

from tests.matching.helpers import offering


def tool(name, description, *arguments):
    schema = {"type": "object", "properties": {argument: {} for argument in arguments}}
    return {"id": name, "description": description, "input_schema": schema}


TOOLS = [
    tool("kv_list", "Lists the settings of a store.", "tenant"),
    tool("kv_set", "Sets the settings of a store.", "tenant", "value"),
    tool("kv_delete", "Deletes the settings of a store.", "tenant"),
    tool("lookup", "Asks the carrier.", "tenant", "trackingNumber"),
    tool(
        "render",
        "Works on documents of many kinds, sizes and origins, and is safe to call at any time.\n"
        "Turns Markdown into a PDF. Needs no account, and keeps nothing that it is given.",
        "tenant",
    ),
]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("show the setting in my store", "kv_list"),
        ("change the settings of my store", "kv_set"),
        ("remove the settings of my store", "kv_delete"),
        ("tracking number 1Z999", "lookup"),
        ("markdown to pdf", "render"),
    ],
)
async def test_a_tool_is_found_by_its_verb_its_arguments_or_one_sentence(bench, text, meant):
    await bench.apply(TOOLS)
    assert (await bench.search(text))[0] == meant


async def test_the_name_of_its_server_tells_twins_apart(bench):
    peers = [
        offering([tool(f"issue{n}", "Open an issue in a project.")], name)
        for n, name in enumerate(["github", "jira"])
    ]
    await bench.apply(peers=peers)
    assert await bench.search("open a jira issue") == ["issue1", "issue0"]


async def test_a_search_gives_as_many_as_asked_for_and_only_what_is_allowed(bench):
    tools = [tool(f"report_{n}", f"Make report number {n}.") for n in range(60)]
    await bench.apply(tools, overrides=[{"phrase": "report", "intent": "report_0"}])
    allowed = {f"report_{n}" for n in range(20, 60)}
    found = await bench.search("report number 33", allowed, limit=30)
    assert found[0] == "report_33" and len(set(found)) == 30 and set(found) <= allowed


async def test_a_schema_of_any_shape_can_be_indexed(bench):
    deep = {"properties": {"postcode": True}}
    for _ in range(5):
        deep = {"properties": {"rows": {"items": deep}}}
    await bench.apply([*TOOLS, {"id": "zzz", "input_schema": deep}])
    assert (await bench.search("rows by postcode"))[0] == "zzz"
