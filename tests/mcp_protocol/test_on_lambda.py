from tests.aws.conftest import aws, fresh, functions, moto, translator  # noqa: F401
from tests.mcp_protocol.callers import rpc


async def test_a_warm_function_answers_call_after_call(functions, translator):  # noqa: F811
    async def ask(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (await functions.http("POST", "/mcp", "planner", body)).json()["result"]

    assert "tools" in (await ask("initialize", protocolVersion="2025-06-18"))["capabilities"]
    for n in range(3):
        asked = {"intent": "translate", "payload": n, "request_id": f"r-{n}"}
        assert not (await ask("tools/call", name="delegate", arguments=asked))["isError"]
    stored = await ask("tools/call", name="get_result", arguments={"request_id": "r-1"})
    routed = await ask("tools/call", name="route", arguments={"text": "translate this"})
    assert '"result":1,' in stored["content"][0]["text"]
    assert not stored["isError"]
    assert '"decision":"peer"' in routed["content"][0]["text"]
    assert len(translator.calls) == 3


async def test_a_session_lists_searches_and_calls_skills_in_plain_json(functions, translator):  # noqa: F811
    headers = {"Accept": "application/json, text/event-stream"}

    async def post(path, body):
        return await functions.http("POST", path, "planner", body, headers=headers)

    opened = await post("/mcp/tools", rpc("initialize", capabilities={"elicitation": {}}))
    headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
    assert "result" in (await post("/mcp/tools", rpc("logging/setLevel", level="info"))).json()
    tools = (await post("/mcp/tools", rpc("tools/list"))).json()["result"]["tools"]
    found = (await post("/v1/search", {"text": "translate this"})).json()["skills"]
    assert found[0]["intent"] in [tool["name"] for tool in tools]
    called = rpc("tools/call", name="translate", arguments={"n": 1}, _meta={"progressToken": 1})
    assert (await post("/mcp/tools", called)).json()["result"]["content"][0]["text"] == '{"n":1}'
