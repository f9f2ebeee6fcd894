"""An answer as a tool's result, in the form that the client's revision can read."""

from typing import Any

from intentmesh.api.mcp.questions import McpQuestion
from intentmesh.protocols.mcp import wire
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.payloads.questions import question_in
from intentmesh_core.model.payloads.unparsed import (
    as_text_or_json,
    compact_json,
    is_object,
    top_level,
)

ToolResult = dict[str, Any]

# A result goes out twice, as data and as text. Past this size the text leaves it out.
REPEATED_BYTES = 256 * 1024
ANSWER_KEY = "intentmesh/answer"
# The first revision that has each of these. A revision is a date, so they compare as text.
_STRUCTURED_SINCE = "2025-06-18"
_BLOCK_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_SUMMARY_FIELDS = {"request_id", "trace_id", "status", "intent", "peer", "cost_usd", "replayed"}


def _text(value: Any) -> dict[str, Any]:
    return {"type": "text", "text": as_text_or_json(value)}


def input_required(question: McpQuestion) -> ToolResult:
    return {
        "resultType": "input_required",
        "inputRequests": question.requests,
        "requestState": question.asked_in.request_id,
    }


def data_result(fields: dict[str, Any], revision: str, *, failed: bool = False) -> ToolResult:
    """One of the mesh's own objects, as structured content and as JSON text."""
    text = compact_json(fields)
    structured = {"structuredContent": fields} if revision >= _STRUCTURED_SINCE else {}
    if structured and len(text) > REPEATED_BYTES and "result" in fields:
        text = compact_json(fields | {"result": "Too large to repeat here: see structuredContent."})
    return {"content": [_text(text.decode())], **structured, "isError": failed}


def answer_result(answer: Answer, revision: str, *, failed: bool) -> ToolResult:
    """The whole answer. A result that has images or files follows it as content blocks."""
    fields = answer.model_copy(update={"result": None}).model_dump(mode="json")
    fields["result"] = answer.result_to_write  # it is JSON already, and may be too large to copy
    if answer.retry_after_s is not None:  # a tool's result has no headers
        fields["retry_after_s"] = answer.retry_after_s
    sent = _as_sent(answer) or {"content": _file_blocks(answer)}
    if all(block.get("type") == "text" for block in sent["content"]):
        return data_result(fields, revision, failed=failed)
    blocks = _readable(sent["content"], revision)
    if revision < _STRUCTURED_SINCE:
        return {"content": [_text(fields), *blocks], "isError": failed}
    # Keep base64 out of the text, which a model would have to read.
    shown = fields | {"result": sent.get("structuredContent") or "See the content that follows."}
    return {"content": [_text(shown), *blocks], "structuredContent": fields, "isError": failed}


def skill_result(answer: Answer, revision: str) -> ToolResult:
    """The skill's own result, as if it had been called directly; or else the whole answer."""
    result = _as_sent(answer)
    if result is None and (answer.status != "ok" or _is_question(answer)):
        result = answer_result(answer, revision, failed=answer.status != "accepted")
        return result | {"content": [_text(_why_no_result(answer)), *result["content"]]}
    if result is None:
        value = answer.result_to_write
        blocks = _file_blocks(answer)
        result = {"content": blocks or ([] if value is None else [_text(value)])}
        result |= {"structuredContent": value} if is_object(value) and not blocks else {}
    structured, meta = result.get("structuredContent"), result.get("_meta")
    content = result["content"] or ([] if structured is None else [_text(structured)])
    is_readable = revision == wire.STATELESS or (
        revision >= _STRUCTURED_SINCE and is_object(structured)
    )
    summary = {ANSWER_KEY: answer.model_dump(mode="json", include=_SUMMARY_FIELDS)}
    return {
        "content": _readable(content, revision),
        **({"structuredContent": structured} if is_readable and structured is not None else {}),
        "isError": answer.status != "ok",
        "_meta": _without_protocol_keys(meta) | summary,
    }


def _is_question(answer: Answer) -> bool:
    return bool(answer.reply_details and answer.reply_details.needs_input)


def _why_no_result(answer: Answer) -> str:
    if answer.error:
        return answer.error.message
    if _is_question(answer):
        return (
            f"The tool has not finished. It asks: {question_in(answer.result)}\n"
            f"To answer, run: intentmesh delegate --follows {answer.request_id} ANSWER"
        )
    return (
        "The call is accepted, and has no result yet: it awaits approval or is still running. "
        f"Do not call it again. For its result, run: intentmesh result {answer.request_id}"
    )


def _as_sent(answer: Answer) -> ToolResult | None:
    """The result of an MCP server's tool as it sent it, if that is this answer's outcome."""
    sent = answer.reply_details and answer.reply_details.mcp_result
    if not sent or _is_question(answer):
        return None
    if answer.status != ("error" if sent.get("isError") else "ok"):
        return None
    content = sent.get("content")
    blocks = content if isinstance(content, list) else []
    return sent | {"content": [block for block in blocks if isinstance(block, dict)]}


def _without_protocol_keys(meta: Any) -> dict[str, Any]:
    fields = meta if isinstance(meta, dict) else {}
    return {key: value for key, value in fields.items() if "modelcontextprotocol/" not in key}


def _file_blocks(answer: Answer) -> list[dict[str, Any]]:
    """The content block for a result that is binary, from a peer of any protocol."""
    match top_level(answer.result_to_write):
        case {"content_type": str(mime_type), "base64": str(data), **others} if not others:
            kind = mime_type.partition("/")[0].lower()
            if kind in ("image", "audio"):
                return [{"type": kind, "mimeType": mime_type, "data": data}]
            return [_embedded(mime_type, data)]
    return []


def _embedded(mime_type: Any, data: Any) -> dict[str, Any]:
    resource = {"uri": "intentmesh://result", "mimeType": mime_type, "blob": data}
    return {"type": "resource", "resource": resource}


def _readable(blocks: list[dict[str, Any]], revision: str) -> list[dict[str, Any]]:
    """Rewrite each block that is newer than the revision, since a client would refuse them all."""

    def readable(block: dict[str, Any]) -> dict[str, Any]:
        if revision >= _BLOCK_SINCE.get(str(block.get("type")), ""):
            return block
        is_audio = block["type"] == "audio"
        return _embedded(block.get("mimeType"), block.get("data")) if is_audio else _text(block)

    return list(map(readable, blocks))
