"""A question that is a function call, as ADK's agents ask it, and the response that answers it.

Such an agent takes no plain answer. It needs a data part that repeats the call's id and name.
"""

from typing import Any

from pydantic_core import to_json

from intentmesh.protocols.a2a.parts import Json
from intentmesh_core.model.conversation import FunctionCalls
from intentmesh_core.model.errors import invalid
from intentmesh_core.policy.picks import read_yes_or_no

_KIND = "adk_type"  # in a part's metadata
_CONFIRMATION = "adk_request_confirmation"
_MOST_CALLS, _NAME_CHARS = 10, 256


def _calls_in(parts: list[Json]) -> list[Json]:
    tagged = (p.get("data") for p in parts if p.get("metadata", {}).get(_KIND) == "function_call")
    return [call for call in tagged if call and _has_id_and_name(call)][:_MOST_CALLS]


def _has_id_and_name(data: Any) -> bool:
    match data:
        case {"id": str(call_id), "name": str(name)}:
            return max(len(call_id), len(name)) <= _NAME_CHARS
    return False


def awaited_calls(parts: list[Json]) -> FunctionCalls:
    return tuple((call["id"], call["name"]) for call in _calls_in(parts))


def confirmation_in_words(parts: list[Json]) -> str:
    """What the agent asks leave to do. Empty if that is not what these parts ask."""
    asked = []
    for call in _calls_in(parts):
        match call["name"] == _CONFIRMATION and call.get("args"):
            case {"originalFunctionCall": {"name": str(tool), **rest}}:
                asked.append(f"{tool} with {to_json(rest.get('args', {})).decode()}")
    return f"Run {' and '.join(asked)}? Answer yes or no." if asked else ""


def as_responses(parts: list[Json], calls: FunctionCalls) -> list[Json]:
    """A caller's answer as a response to each call. Raises `MeshError` if it is unclear."""
    if any(part.get("metadata", {}).get(_KIND) == "function_response" for part in parts):
        return parts
    data = [part["data"] for part in parts if "data" in part]
    if data and all(_has_id_and_name(each) and "response" in each for each in data):
        responses = data
    else:
        answer = data[0] if data else "\n".join(part["text"] for part in parts if "text" in part)
        responses = [
            {"id": call_id, "name": name, "response": _response(name, answer)}
            for call_id, name in calls
        ]
    return [{"data": each, "metadata": {_KIND: "function_response"}} for each in responses]


def _response(name: str, answer: Any) -> Json:
    if name != _CONFIRMATION:
        return answer if isinstance(answer, dict) else {"result": answer}
    if isinstance(answer, dict) and isinstance(answer.get("confirmed"), bool):
        return answer
    confirmed = read_yes_or_no(answer) if isinstance(answer, str) else answer
    if not isinstance(confirmed, bool):
        message = 'It waits for a yes or a no, or for {"confirmed": true} as the payload.'
        raise invalid("unclear_answer", f"That does not answer the agent's question. {message}")
    return {"confirmed": confirmed}
