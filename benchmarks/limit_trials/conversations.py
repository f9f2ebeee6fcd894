"""Conversations and chats: their turns, their messages and their tools."""

from benchmarks.limit_trials.rig import OK, Limit, Trial
from benchmarks.limit_trials.streams import DELTA, END
from intentmesh.api.chat.request import MESSAGES
from intentmesh_core.model import limits


def _model_says(rig, text):
    rig.script = lambda: [DELTA["openai"](text), END["openai"]]


def _turns(number, size):
    async def run(rig):
        _model_says(rig, "reply " * (size // 6))
        for _ in range(number):
            answer = await rig.delegate("openai", text="words " * (size // 6), conversation_id="c")
            if OK not in answer:
                break
        return answer

    return run


def _chat(messages, tools=0):
    async def run(rig):
        _model_says(rig, "the reply")
        roles = ("user", "assistant")
        said = [{"role": roles[n % 2], "content": "word " * 90} for n in range(messages)][::-1]
        parameters = {"properties": {"a": {"type": "string"}}}
        tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
        body = {"model": "openai", "messages": said, "tools": [tool] * tools, "stream": True}
        return await rig.ask("/v1/chat/completions", body)

    return run


GROUPS = {
    "Conversations and chats": [
        Limit(
            "A conversation: 99 turns; 300 of the longest text",
            Trial(OK, _turns(99, 300)),
            Trial(OK, _turns(300, limits.TEXT_CHARS)),
            is_heavy=True,
        ),
        Limit(
            "A chat's messages",
            Trial("the reply", _chat(MESSAGES)),
            Trial("10,000 messages", _chat(MESSAGES + 1)),
        ),
        Limit(
            "A chat's tools, in 5 MiB",
            Trial("the reply", _chat(1, 47_000)),
            Trial("limit of", _chat(1, 52_000)),
        ),
    ]
}
