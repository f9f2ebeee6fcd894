"""The Chat Completions request that a peer gets."""

from intentmesh.ports.transport import Call
from intentmesh_core.delivery.speakers import own_messages
from intentmesh_core.delivery.token_costs import OUTPUT_LIMITS, given_request
from intentmesh_core.model.decimals import write_json
from intentmesh_core.text.chat import Json, objects_in, whole_number


def request_for(call: Call) -> Json:
    """The caller's own request with the peer's model, or else one made of the text."""
    given = given_request(call.envelope)
    request = dict(given) if given else {"messages": _messages(call), "stream": True}
    request["model"] = call.peer.model
    if speakers := call.details.speakers:
        messages = objects_in(request["messages"])
        request["messages"] = own_messages(messages, speakers, call.skill.id, call.peer.id)
    if request.get("stream") and (call.peer.token_prices or not given):
        options = request.get("stream_options")
        options = options if isinstance(options, dict) else {}
        request["stream_options"] = options | {"include_usage": True}
    if limit := call.max_output_tokens:
        named = [name for name in OUTPUT_LIMITS if request.get(name) is not None]
        for name in named or OUTPUT_LIMITS[:1]:
            request[name] = min(limit, whole_number(request.get(name)) or limit)
    return request


def _messages(call: Call) -> list[Json]:
    """The peer's own earlier turns, and then this one. A payload follows the text, as JSON."""
    messages = [
        {"role": role, "content": content}
        for turn in call.details.earlier_turns
        if turn.text or turn.reply
        for role, content in (("user", turn.text), ("assistant", turn.reply))
    ]
    text, payload = call.envelope.text, call.envelope.payload
    if not isinstance(payload, str | None):
        payload = write_json(payload).decode()
    content = "\n\n".join(dict.fromkeys(filter(None, (text, payload))))
    return [*messages, {"role": "user", "content": content or call.skill.id}]
