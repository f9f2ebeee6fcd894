"""The names, states and errors of A2A, in both versions."""

import re
from typing import Any, Literal, get_args

from intentmesh.protocols.jsonrpc import RpcError

Version = Literal["1.0", "0.3"]
Operation = Literal["send", "get", "cancel", "list", "card", "stream", "subscribe", "push"]
State = Literal[
    "submitted",
    "working",
    "input-required",
    "auth-required",
    "completed",
    "failed",
    "canceled",
    "rejected",
    "unknown",
]

RUNNING: tuple[State, ...] = ("submitted", "working")
INTERRUPTED: tuple[State, ...] = ("input-required", "auth-required")

CARD_PATH = "/.well-known/agent-card.json"
EXTENSIONS_HEADER: dict[Version, str] = {"1.0": "A2A-Extensions", "0.3": "X-A2A-Extensions"}

METHODS: dict[str, tuple[Version, Operation]] = {
    "SendMessage": ("1.0", "send"),
    "GetTask": ("1.0", "get"),
    "CancelTask": ("1.0", "cancel"),
    "ListTasks": ("1.0", "list"),
    "GetExtendedAgentCard": ("1.0", "card"),
    "SendStreamingMessage": ("1.0", "stream"),
    "SubscribeToTask": ("1.0", "subscribe"),
    "CreateTaskPushNotificationConfig": ("1.0", "push"),
    "GetTaskPushNotificationConfig": ("1.0", "push"),
    "ListTaskPushNotificationConfigs": ("1.0", "push"),
    "DeleteTaskPushNotificationConfig": ("1.0", "push"),
    "message/send": ("0.3", "send"),
    "tasks/get": ("0.3", "get"),
    "tasks/cancel": ("0.3", "cancel"),
    "agent/getAuthenticatedExtendedCard": ("0.3", "card"),
    "message/stream": ("0.3", "stream"),
    "tasks/resubscribe": ("0.3", "subscribe"),
    "tasks/pushNotificationConfig/set": ("0.3", "push"),
    "tasks/pushNotificationConfig/get": ("0.3", "push"),
    "tasks/pushNotificationConfig/list": ("0.3", "push"),
    "tasks/pushNotificationConfig/delete": ("0.3", "push"),
}
METHOD_FOR = {meaning: name for name, meaning in METHODS.items()}

ERRORS = {
    "TASK_NOT_FOUND": -32001,
    "TASK_NOT_CANCELABLE": -32002,
    "PUSH_NOTIFICATION_NOT_SUPPORTED": -32003,
    "UNSUPPORTED_OPERATION": -32004,
    "CONTENT_TYPE_NOT_SUPPORTED": -32005,
    "INVALID_AGENT_RESPONSE": -32006,
    "EXTENSION_SUPPORT_REQUIRED": -32008,
    "VERSION_NOT_SUPPORTED": -32009,
}


class Malformed(Exception):
    """Data that A2A does not allow. The message names the field, and never repeats its value."""


def error_info(reason: str, domain: str, **metadata: str) -> list[dict[str, Any]]:
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain}
    return [{**info, "metadata": metadata} if metadata else info]


def a2a_error(reason: str, message: str) -> RpcError:
    return RpcError(ERRORS[reason], message, error_info(reason, "a2a-protocol.org"))


def extension_uris(header: str) -> list[str]:
    return [uri.strip() for uri in header.split(",") if uri.strip()]


def version_of(text: str) -> Version | None:
    """Return the supported version for a version string. 0.2 has the same methods as 0.3."""
    found = re.fullmatch(r"v?(1(?:\.0)?|0\.[23])(?:\.[\w.-]+)?", text.strip())
    if not found or (found[1] == "1" and "." in text):
        return None
    return "0.3" if found[1].startswith("0") else "1.0"


def write_state(state: State, version: Version) -> str:
    if version == "0.3":
        return state
    return "TASK_STATE_" + ("UNSPECIFIED" if state == "unknown" else state.upper()).replace(
        "-", "_"
    )


STATES: dict[str, State] = {
    write_state(state, version): state for state in get_args(State) for version in get_args(Version)
}
STATES |= {"TASK_STATE_CANCELLED": "canceled", "cancelled": "canceled"}
# Protobuf's JSON may give a state as its number.
STATE_NUMBERS: dict[int, State] = {
    0: "unknown",
    1: "submitted",
    2: "working",
    3: "completed",
    4: "failed",
    5: "canceled",
    6: "input-required",
    7: "rejected",
    8: "auth-required",
}
