"""Chat clients through the handlers, with each function's own rights."""

from tests.aws.test_slow_work import agent, hurried, other, outcome  # noqa: F401
from tests.support.chat import model_peer, says, user
from tests.support.meshes import caller

PATH = "/v1/chat/completions"


async def test_a_chat_lists_models_streams_and_goes_on(fresh, start_peer):
    model = await start_peer(says("Two ", "flights."))
    skills = [{"id": "travel", "keywords": ["flight"]}]
    peers = [model_peer("m", model, skills=skills)]
    await fresh.apply({"peers": peers, "callers": [caller("planner")]})
    listed = (await fresh.http("GET", "/v1/models", "planner")).json()["data"]
    assert [one["id"] for one in listed] == ["auto", "travel"]
    assert (await fresh.http("GET", "/v1/models/travel", "planner")).json() == listed[1]
    asked = {"model": "auto", "messages": [user("Find a flight")]}
    reply = await fresh.http("POST", PATH, "planner", asked | {"stream": True})
    assert reply.text.endswith("data: [DONE]\n\n")
    asked["messages"] += [{"role": "assistant", "content": "Two flights."}, user("the second")]
    assert (await fresh.http("POST", PATH, "planner", asked)).json()["model"] == "travel"


async def test_a_slow_reply_is_an_error_whose_retry_collects_it(fresh, other, agent):  # noqa: F811
    asked = {"model": "work", "messages": [user("Pay")]}
    reply = await hurried(fresh, "POST", PATH, asked, {"X-Stainless-Retry-Count": "0"})
    error, request_id = reply.json()["error"], reply.headers["X-Request-Id"]
    assert (reply.status_code, error["code"]) == (504, "still_running")
    assert request_id in error["message"] and "X-Should-Retry" not in reply.headers
    agent.finish()
    await outcome(other, "ok", request_id)
    reply = await other.http(
        "POST", PATH, "planner", asked, headers={"X-Stainless-Retry-Count": "1"}
    )
    assert reply.json()["choices"][0]["message"]["content"] == "done"
    assert len(agent.calls) == 1


async def test_a_chat_goes_on_when_its_client_drops_old_messages(fresh, start_peer):
    model = await start_peer(says("Two flights."))
    peers = [model_peer("m", model, skills=[{"id": "travel", "keywords": ["flight"]}])]
    await fresh.apply({"peers": peers, "callers": [caller("planner")]})
    messages = []
    for text in ("Find a flight", "the second", "an aisle seat", "a meal", "thanks"):
        messages = [*messages[-4:], user(text)]
        asked = {"model": "auto", "messages": messages}
        reply = (await fresh.http("POST", PATH, "planner", asked)).json()
        assert reply["model"] == "travel"
        messages.append(reply["choices"][0]["message"])
