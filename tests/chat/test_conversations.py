"""A conversation that the mesh works out from a chat client's history."""

import asyncio

import openai
import pytest
from a2a.types import Part

from intentmesh.delegation.chat.history import ChatHistory
from tests.support.a2a import ask_then_book, sdk_peer
from tests.support.chat import Person, model_peer, reply_to, says, user
from tests.support.meshes import peer, run_jobs
from tests.support.peers import status

TRAVEL = {"id": "travel", "keywords": ["flight"], "description": "Find flights"}
BILLING = {"id": "billing", "keywords": ["invoice"], "description": "Explain invoices"}
REFUND = {"id": "refund", "keywords": ["refund"], "effect": "destructive"}


def said_in(seen):
    return [message["content"] for message in seen.json["messages"]]


async def greets(context, task):
    await task.add_artifact([Part(text="Billing ")], "a", last_chunk=False)
    await task.add_artifact([Part(text="here.")], "a", append=True, last_chunk=True)
    await task.complete()


@pytest.fixture
async def agents(start_peer, cleanup):
    """A model for travel and an A2A agent for billing, with their entries."""
    model = await start_peer(says("Travel ", "here."))
    agent = await cleanup.enter_async_context(sdk_peer(greets, streaming=True))
    peers = [model_peer("m", model, skills=[TRAVEL])]
    return model, agent, [*peers, peer("a", agent, protocol="a2a", skills=[BILLING])]


async def test_it_moves_between_two_agents_and_back_across_two_processes(
    start_process, agents, connect
):
    model, agent, peers = agents
    meshes = [await start_process(peers=peers), await start_process()]
    person = Person(*map(connect, meshes), stream=True)
    person.messages = [{"role": "system", "content": "Be brief."}]
    turns = ["Find a flight", "the second one", "Explain my invoice", "and the tax?"]
    turns += ["Back to the flight", "One more invoice"]
    replies = [(await person.say(text)).split()[0] for text in turns]
    assert replies == ["Travel", "Travel", "Billing", "Billing", "Travel", "Billing"]
    own = [turns[0], "Travel here.", turns[1], "Travel here.", turns[4]]
    assert said_in(model.calls[-1]) == ["Be brief.", *own]
    assert [call.get_user_input() for call in agent.calls] == [turns[2], turns[3], turns[5]]
    assert len({call.context_id for call in agent.calls}) == 1


async def test_history_that_the_mesh_has_not_seen_belongs_to_the_first_peer(
    start_mesh, start_peer, connect
):
    first, second = await start_peer(says("One.")), await start_peer(says("Two."))
    peers = [model_peer("a", first, skills=[TRAVEL]), model_peer("b", second, skills=[BILLING])]
    person = Person(connect(await start_mesh(peers=peers)))
    person.messages = [user("Old"), {"role": "assistant", "content": "Older"}]
    for text in ("A flight", "An invoice", "Another flight"):
        await person.say(text)
    assert said_in(second.calls[0]) == ["An invoice"]
    assert said_in(first.calls[1]) == ["Old", "Older", "A flight", "One.", "Another flight"]


async def test_a_long_chat_is_sent_whole_also_after_a_failover(start_mesh, start_peer, connect):
    first, spare = await start_peer(says("Yes.")), await start_peer(says("Spare."))
    peers = [model_peer("a", first, quality=1), model_peer("b", spare, quality=0.1)]
    mesh = await start_mesh(peers=peers, router={"selection": "best"})
    person = Person(connect(mesh), model="work")
    for number in range(105):
        await person.say(f"Turn {number}")
    first.behaviour = status(429)
    await person.say("Last")
    assert spare.calls[-1].json["messages"] == person.messages[:-1]


async def test_a_changed_system_prompt_or_spacing_is_the_same_conversation(
    start_mesh, agents, connect
):
    _, agent, peers = agents
    client = connect(await start_mesh(peers=peers))
    await reply_to(client, [{"role": "system", "content": "It is 9:00."}, user("My invoice")])
    again = [{"role": "system", "content": "It is 9:01."}, user("My invoice")]
    again += [{"role": "assistant", "content": [{"type": "text", "text": "Billing here.\n"}]}]
    await reply_to(client, [*again, user("why?")])
    assert agent.calls[0].context_id == agent.calls[1].context_id


@pytest.mark.parametrize("names", [(None, None), ("ada", "bob")], ids=["unnamed", "named"])
async def test_two_people_with_one_history_never_share_a_context(
    start_mesh, agents, connect, names
):
    _, agent, peers = agents
    client = connect(await start_mesh(peers=peers))
    people = [Person(client, **{"user": name} if name else {}) for name in names]
    for texts in (["My invoice"] * 2, ["it is 1", "it is 2"], ["and 1?", "and 2?"]):
        for person, text in zip(people, texts, strict=True):
            assert await person.say(text) == "Billing here."
    first, second, *later = [call.context_id for call in agent.calls]
    assert later[0] == later[2] != later[1] == later[3]
    assert not names[0] or later[:2] == [first, second]


async def test_a_person_who_is_taken_for_a_retry_does_not_get_the_others_context(
    start_mesh, agents, connect, stream
):
    _, agent, _ = agents
    mesh = await start_mesh(peers=[peer("a", agent, protocol="a2a", effect="write")])
    unmarked = {"extra_headers": {"x-stainless-retry-count": openai.Omit()}}
    ada, bob = (Person(connect(mesh), model="work", stream=stream, **unmarked) for _ in range(2))
    await ada.say("My invoice")
    await ada.say("I am Ada")
    assert "identical request" in await bob.say("My invoice")
    await bob.say("I am Bob")
    assert "identical request" in await reply_to(ada.clients[0], ada.messages[:-1], **ada.options)
    await ada.say("And the tax?")
    first, adas, bobs, adas_next = [call.context_id for call in agent.calls]
    assert first == adas == adas_next != bobs


async def test_a_conversation_goes_on_after_a_person_stops_a_reply(
    start_mesh, agents, connect, monkeypatch
):
    stopped, remember = asyncio.Event(), ChatHistory.remember

    async def watched(history, mesh, reply, answer):
        await remember(history, mesh, reply, answer)
        if reply is None:
            stopped.set()

    monkeypatch.setattr(ChatHistory, "remember", watched)
    model, _, peers = agents
    mesh, go_on = await start_mesh(peers=peers), asyncio.Event()
    person = Person(client := connect(mesh))
    await person.say("My invoice")
    model.behaviour = says("There ", "are", go_on, " three.")
    person.messages += [user("A flight")]
    reply = await client.chat.completions.create(
        model="auto", messages=person.messages, stream=True
    )
    await anext(reply)
    await reply.close()
    person.messages += [{"role": "assistant", "content": "There"}]
    await stopped.wait()
    go_on.set()
    await person.say("the first one")
    assert said_in(model.calls[-1]) == ["A flight", "There", "the first one"]


@pytest.mark.parametrize(("answer", "runs"), [("yes", 1), ("No thanks", 0), ("A flight", 0)])
async def test_confirm_is_a_question_that_the_next_turn_answers(
    start_mesh, start_peer, agents, connect, stream, answer, runs
):
    model, _, peers = agents
    shop = await start_peer({"status": "ok", "result": "Refunded."})
    mesh = await start_mesh(peers=[*peers, peer("shop", shop, skills=[REFUND])])
    person = Person(connect(mesh), connect(await start_mesh()), stream=stream)
    asked = await person.say("Refund order 12")
    assert "Should I run 'refund'?" in asked and "`intent`" not in asked and not shop.calls
    assert (await person.say(answer) == "Refunded.") == bool(runs)
    await person.say("yes")
    assert [seen.json["text"] for seen in shop.calls] == ["Refund order 12"] * runs
    assert not any(b"order 12" in seen.raw for seen in model.calls)


async def test_a_peers_question_is_answered_in_its_task(start_mesh, connect, cleanup, stream):
    agent = await cleanup.enter_async_context(sdk_peer(ask_then_book, streaming=True))
    skills = [{"id": "book", "keywords": ["book"]}]
    mesh = await start_mesh(peers=[peer("a", agent, protocol="a2a", skills=skills)])
    person = Person(connect(mesh), stream=stream)
    assert await person.say("book a room") == "Which day?"
    assert await person.say("Friday") == "booked for Friday"
    assert agent.calls[0].task_id == agent.calls[1].task_id


async def test_text_that_nothing_fits_is_answered_with_what_the_mesh_can_do(
    start_mesh, agents, connect, stream
):
    person = Person(connect(await start_mesh(peers=agents[2])), stream=stream)
    assert "flights" in await person.say("Good morning")
    assert await person.say("A flight") == "Travel here."


async def test_a_held_call_says_so_and_later_runs_with_its_whole_request(
    start_mesh, start_peer, connect, stream
):
    model = await start_peer(says("Done."))
    mesh = await start_mesh(peers=[model_peer("m", model, skills=[TRAVEL | {"approval": True}])])
    assert "operator's approval" in await reply_to(connect(mesh), "A flight", stream=stream, seed=7)
    [held] = (await mesh.get("/v1/approvals")).json()["approvals"]
    await mesh.post(f"/v1/approvals/{held['id']}", json={"approve": True})
    await run_jobs(mesh.mesh)
    assert [seen.json["seed"] for seen in model.calls] == [7]


async def test_a_skill_that_the_request_refused_needs_its_number(
    start_mesh, start_peer, connect, stream
):
    shop = await start_peer({"status": "ok", "result": "Refunded."})
    mesh = await start_mesh(peers=[peer("shop", shop, skills=[REFUND])])
    person = Person(connect(mesh), stream=stream)
    for text in ("Do not refund order 12", "ok"):
        assert "with a number" in await person.say(text) and not shop.calls
    assert await person.say("1") == "Refunded."


@pytest.mark.parametrize("prompts", [("For Ada.", "For Bob."), ("Be brief.",) * 2])
async def test_each_of_two_people_who_ask_alike_confirms_their_own_request(
    start_mesh, start_peer, connect, stream, prompts
):
    model = await start_peer(says("Refunded."))
    client = connect(await start_mesh(peers=[model_peer("m", model, skills=[REFUND])]))
    people = [Person(client, stream=stream) for _ in prompts]
    for person, prompt in zip(people, prompts, strict=True):
        person.messages = [{"role": "system", "content": prompt}]
        await person.say("Refund my order")
    for person in people:
        await reply_to(client, [*person.messages, user("yes")])
        assert await person.say("yes") == "Refunded."  # as when the reply is regenerated
    assert [said_in(seen) for seen in model.calls] == [[one, "Refund my order"] for one in prompts]


async def say_with_window(person, text, messages):
    person.messages = person.messages[-messages:]
    return await person.say(text)


@pytest.mark.parametrize("window", [4, 5])
async def test_a_client_that_sends_only_its_last_messages_keeps_its_conversation(
    start_mesh, start_peer, agents, connect, window
):
    model, agent, peers = agents
    shop = await start_peer(says("Refunded."))
    person = Person(
        connect(await start_mesh(peers=[*peers, model_peer("s", shop, skills=[REFUND])]))
    )
    turns = ["My invoice", "why?", "the tax?", "it is secret", "A flight", "the first one"]
    turns += ["Refund order 12", "yes", "Another invoice"]
    replies = [(await say_with_window(person, text, window)).split()[0] for text in turns]
    assert replies == [*["Billing"] * 4, *["Travel"] * 2, "Nothing", "Refunded.", "Billing"]
    assert said_in(model.calls[-1]) == ["A flight", "Travel here.", "the first one"]
    assert [said_in(seen) for seen in shop.calls] == [["Refund order 12"]]
    assert len({call.context_id for call in agent.calls}) == 1


async def test_two_people_whose_last_messages_are_alike_never_share_a_context(
    start_mesh, agents, connect
):
    _, agent, peers = agents
    client = connect(await start_mesh(peers=peers))
    people = {name: Person(client, model="billing") for name in ("Ada", "Bob")}
    for text in ("I am {}", "one", "two", "three", "four"):
        for name, person in people.items():
            await say_with_window(person, text.format(name), 4)
    contexts = [call.context_id for call in agent.calls]
    ada, bob = contexts[::2], contexts[1::2]
    assert ada[0] not in bob and bob[0] not in ada and ada[-1] != bob[-1]


@pytest.mark.parametrize("effect", ["write", "destructive"])
async def test_thanks_is_no_offer_to_do_it_again(start_mesh, start_peer, connect, effect):
    shop = await start_peer({"status": "ok", "result": "Refunded."})
    mesh = await start_mesh(peers=[peer("shop", shop, skills=[REFUND | {"effect": effect}])])
    person = Person(connect(mesh))
    assert await person.say("Order 12", model="refund") == "Refunded."
    for text in ("Thanks a lot!", "ok great", "perfect, bye"):
        assert "Nothing more has run" in await person.say(text)
    for text in ("ok", "yes"):
        assert "with a number" in await person.say(text)
    assert len(shop.calls) == 1


async def test_continuing_a_reply_does_not_run_the_work_again(start_mesh, start_peer, connect):
    shop = await start_peer({"status": "ok", "result": "Refunded."})
    client = connect(await start_mesh(peers=[peer("shop", shop, skills=[REFUND])]))
    person = Person(client, model="refund")
    await person.say("Order 12")
    with pytest.raises(openai.APIStatusError, match="only a model can continue"):
        await reply_to(client, person.messages, model="refund")
    assert len(shop.calls) == 1


async def test_editing_the_answer_to_a_finished_task_is_no_dead_end(
    start_mesh, agents, connect, cleanup, stream
):
    agent = await cleanup.enter_async_context(sdk_peer(ask_then_book, streaming=True))
    booking = peer("b", agent, protocol="a2a", skills=[{"id": "book", "keywords": ["book"]}])
    client = connect(await start_mesh(peers=[agents[2][0], booking]))
    person = Person(client, stream=stream)
    await person.say("book a room")
    assert await reply_to(client, [*person.messages, user("Friday")]) == "booked for Friday"
    with pytest.raises(openai.BadRequestError):
        await person.say("Monday")
    assert await person.say("A flight") == "Travel here."
