"""What a chat client is told: a peer's result, or the mesh's own words, as a completion."""

from intentmesh.api.chat.request import last_user_message
from intentmesh_core.model.answer import Answer, Choice
from intentmesh_core.model.payloads.replies import text_of_result
from intentmesh_core.policy.picks import meant_by_yes, only_thanks
from intentmesh_core.text.chat import Json, attachments_of, calls_a_tool, text_of

_SPOKEN_ERRORS = ("no_match", "declined")  # a person must read these, and the chat goes on
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_NOTHING_MORE = "You are welcome. Nothing more has run."
_NOT_RUN_AGAIN = (
    "This is the reply to an identical request, which was not run a second time. To run it again, "
    "ask in your next message."
)
_ATTACHMENTS_LEFT_OUT = "This skill takes only text, so it did not get the attachment."


def head_of(chat: Json, answer: Answer | None, now: float) -> Json:
    """The fields that a completion and each of its chunks start with."""
    return {
        "id": f"chatcmpl-{(answer and answer.request_id) or int(now * 1000)}",
        "created": int(now),
        "model": (answer and answer.intent) or chat["model"],
    }


def completion_for(
    chat: Json, answer: Answer, now: float, streamed: str = "", *, is_repeat: bool = False
) -> Json | None:
    """None if the answer is an error. Its text starts with what has been `streamed` already.

    `is_repeat` says that the mesh took the request for a retry, though its client did not say so.
    """
    given = answer.reply_details and answer.reply_details.chat_completion
    notices = (
        [answer.notice, _NOT_RUN_AGAIN if is_repeat else None] if answer.status == "ok" else []
    )
    if given and answer.status == "ok":
        first, *others = given["choices"]
        message = first["message"] | {"role": "assistant"}
        if any(notices) and not (calls_a_tool(message) or chat.get("response_format")):
            message["content"] = _paragraphs(text_of(message), *notices)
        completion = given | {"choices": [first | {"message": message}, *others]}
    elif (text := _text_for(chat, answer)) is not None:
        if answer.status == "ok" and attachments_of(last_user_message(chat)):
            notices.append(_ATTACHMENTS_LEFT_OUT)
        message = {"role": "assistant", "content": _paragraphs(_after(streamed, text), *notices)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        completion = {"choices": [choice]}
    else:
        return None
    usage = completion.get("usage") or _NO_USAGE
    return completion | head_of(chat, answer, now) | {"object": "chat.completion", "usage": usage}


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def _after(streamed: str, result: str) -> str:
    """The whole reply. A result that the streamed text has not said follows that text."""
    if result.startswith(streamed):
        return result
    is_said = "".join(result.split()) in "".join(streamed.split())
    return streamed if is_said else _paragraphs(streamed, result)


def _text_for(chat: Json, answer: Answer) -> str | None:
    if answer.status == "ok":
        return "Done." if answer.result_to_write is None else text_of_result(answer.result_to_write)
    if answer.status == "confirm":
        said, turn = text_of(last_user_message(chat)), answer.turn
        is_thanks = turn and turn.move == "stayed" and only_thanks(said)
        # A conversation is found by its history, so the id keeps apart two people who asked alike.
        # Without it, one's "yes" would run the other's request, with that one's system prompt.
        question = _NOTHING_MORE if is_thanks else _question(answer.choices, said)
        return _paragraphs(question, f"(Request {answer.request_id})")
    if answer.awaits_approval:
        return (
            f"{answer.intent!r} waits for an operator's approval, and runs once that is given. "
            f"Its request id is {answer.request_id}."
        )
    return answer.error.message if answer.error and answer.error.code in _SPOKEN_ERRORS else None


def _question(choices: list[Choice], request: str) -> str:
    """A `confirm`, worded so that "yes", "no" or a number answers it."""
    meant = meant_by_yes(choices, request)
    if meant and len(choices) == 1:
        return f"Nothing has run yet. Should I run {_named(choices[0])}? Answer yes or no."
    listed = "\n".join(f"{place}. {_named(one)}" for place, one in enumerate(choices, 1))
    if meant:
        asked, answers = f"Should I run {meant!r}?", "yes, no or a number"
    else:
        asked, answers = "Which of these should I run?", "with a number, or no"
    return f"Nothing has run yet. {asked}\n\n{listed}\n\nAnswer {answers}."


def _named(choice: Choice) -> str:
    description = " ".join(choice.description.split())[:200].rstrip(".")
    return f"{choice.intent!r} ({description})" if description else repr(choice.intent)
