"""A2A peers that say exactly what a test tells them to, and a caller that sends plain JSON."""

import json
import uuid

from aiohttp import web

from tests.support.a2a import rpc
from tests.support.meshes import as_caller, peer

_OPERATIONS = {
    "SendMessage": "send",
    "SendStreamingMessage": "stream",
    "GetTask": "get",
    "SubscribeToTask": "subscribe",
    "CancelTask": "cancel",
}


def card(url, **fields):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    skills = [{"id": "work", "name": "Work", "description": "Does the work", "tags": []}]
    return {"name": "Agent", "supportedInterfaces": [interface], "skills": skills, **fields}


def result(value):
    return {"jsonrpc": "2.0", "id": 1, "result": value}


def error(code, message="no"):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}


def task(state, *parts, says=None):
    status = {"state": f"TASK_STATE_{state}"}
    if says:
        status["message"] = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": says}]}
    artifacts = [{"artifactId": "a", "parts": list(parts)}] if parts else []
    return result({"id": "t1", "contextId": "c1", "status": status, "artifacts": artifacts})


def chunk(text, *, append=True, id="a"):
    artifact = {"artifactId": id, "parts": [{"text": text}]}
    return result({"artifactUpdate": {"taskId": "t1", "artifact": artifact, "append": append}})


def update(state, says=None, **fields):
    status = task(state, says=says)["result"]["status"]
    return result({"statusUpdate": {"taskId": "t1", "status": status, **fields}})


def events(*responses):
    """A behaviour that answers with an event stream. A string is sent as it is."""
    data = [each if isinstance(each, str) else json.dumps(each) for each in responses]
    text = "".join(f"data: {each}\n\n" for each in data)
    return lambda seen: web.Response(text=text, content_type="text/event-stream")


def agent(at, **script):
    """Each operation's behaviour is a ScriptedPeer's, or a list of them whose last one repeats."""

    def behaviour(seen):
        if not seen.raw:
            return card(at.url, capabilities={"streaming": "stream" in script})
        step = script.get(_OPERATIONS[seen.json["method"]], error(-32601))
        if isinstance(step, list):
            step = step.pop(0) if len(step) > 1 else step[0]
        return step(seen) if callable(step) else step

    return behaviour


def calls(at, method="SendMessage"):
    return [seen for seen in at.calls if seen.raw and seen.json["method"] == method]


def a2a_peer(id, at, **fields):
    return peer(id, at, protocol="a2a", **fields)


def params(text="do the work", *, parts=None, intent="work", options=None, wait=True, **fields):
    message = {
        "messageId": uuid.uuid4().hex,
        "role": "ROLE_USER",
        "parts": parts or [{"text": text}],
    }
    return {
        "message": message | fields,
        "metadata": {"intent": intent, **(options or {})},
        "configuration": {"returnImmediately": not wait},
    }


async def call(mesh, method, given, who=None):
    """The result, or the error."""
    body = (await rpc(mesh, method, given, as_caller(who) if who else None)).json()
    return body.get("result") or body["error"]


async def send(mesh, *text, who=None, **fields):
    """The task, the message or the error."""
    reply = await call(mesh, "SendMessage", params(*text, **fields), who)
    return reply.get("task") or reply if "code" in reply or "task" in reply else reply["message"]


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def words(task):
    return task["status"]["message"]["parts"][0]["text"]
