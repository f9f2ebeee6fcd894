"""What a model's tokens cost, and how budgets bound that before the call."""

import asyncio

import openai
import pytest

from tests.support.chat import USAGE, chunk, completion, events, model_peer, reply_to, says, user
from tests.support.meshes import caller, eventually, token_of
from tests.support.peers import status

PRICES = {"input_usd_per_million": 10, "output_usd_per_million": 100}
COST = 0.006  # of USAGE at those prices


def talks_to_its_limit(seen):
    made = seen.json["max_completion_tokens"] * seen.json.get("n", 1)
    return completion(usage={"prompt_tokens": 10, "completion_tokens": made})


@pytest.fixture
def start(start_mesh, start_peer):
    async def start(behaviour, callers=(), **fields):
        model = await start_peer(behaviour)
        entry = model_peer("m", model, **{"token_prices": PRICES} | fields)
        return await start_mesh(peers=[entry], callers=list(callers)), model

    return start


@pytest.mark.parametrize(
    ("usage", "fields", "cost"),
    [
        (USAGE, {}, COST),
        (USAGE, {"trust": "provisionally-trusted"}, COST),
        (USAGE, {"cost_usd": 0.5}, 0.506),
        (USAGE, {"cost_usd": 0.5, "token_prices": None}, 0.5),
        (USAGE | {"total_tokens": 200}, {}, 0.011),
        (
            USAGE | {"prompt_tokens_details": {"cached_tokens": 100}},
            {"token_prices": PRICES | {"cached_usd_per_million": 1}},
            0.0051,
        ),
    ],
)
async def test_cost_follows_the_reported_usage(start, usage, fields, cost):
    mesh, model = await start(says("Hi", usage=usage), **fields)
    assert (await mesh.delegate()).json()["cost_usd"] == cost
    assert "max_completion_tokens" not in model.calls[0].json


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": -5, "completion_tokens": "many"}])
async def test_a_call_with_no_usable_usage_is_not_free(start, usage):
    mesh, _ = await start(says("word " * 400, usage=usage))
    assert 0.05 < (await mesh.delegate()).json()["cost_usd"] < 0.11


async def test_a_stream_that_breaks_off_costs_all_that_the_model_may_have_written(start):
    mesh, _ = await start(lambda _: events(chunk(content="Half")))
    answer = (await mesh.delegate()).json()
    assert answer["status"] == "unknown"
    assert 0.4096 < answer["cost_usd"] < 0.42  # `max_output_tokens`, and the input


async def test_an_error_bills_no_tokens(start):
    mesh, _ = await start(status(400))
    assert (await mesh.delegate()).json()["cost_usd"] == 0


@pytest.mark.parametrize("choices", [1, 3])
async def test_output_is_limited_to_what_max_cost_usd_pays_for(start, choices):
    mesh, _ = await start(talks_to_its_limit)
    request = {"messages": [user("Go on")], "n": choices}
    assert (
        0.019 < (await mesh.delegate(payload=request, max_cost_usd=0.02)).json()["cost_usd"] <= 0.02
    )


async def test_input_that_the_budget_cannot_pay_for_is_not_sent(start):
    mesh, model = await start(says("Hi"))
    reply = await mesh.delegate(intent="work", text="word " * 5000, max_cost_usd=0.02)
    assert (reply.status_code, reply.json()["error"]["code"]) == (402, "over_budget")
    assert not model.calls


async def test_calls_at_once_do_not_pass_a_daily_budget(start, connect):
    mesh, model = await start(talks_to_its_limit, [caller("app", budget_usd_per_day=1)])
    client = connect(mesh, token_of("app"))
    for _ in range(3):
        calls = [reply_to(client, "Go on", model="work") for _ in range(4)]
        replies = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(reply, openai.APIStatusError) for reply in replies)
    assert {(reply.status_code, reply.code) for reply in replies} == {(402, "daily_budget")}
    made = sum(seen.json["max_completion_tokens"] for seen in model.calls)
    assert 0.99 < made * 100 / 10**6 <= 1


async def test_a_stream_is_charged_although_its_client_asked_for_no_usage(start, connect):
    mesh, model = await start(says("Hi"), [caller("app", budget_usd_per_day=1)])
    reply = await connect(mesh, token_of("app")).chat.completions.create(
        model="work", messages=[user("Hi")], stream=True, max_tokens=60
    )
    assert all([chunk.choices and not chunk.usage async for chunk in reply])
    assert model.calls[0].json["max_tokens"] == 60

    async def settled():
        return await mesh.mesh.budgets.spent_today("app") == 6_000_000

    await eventually(settled)
