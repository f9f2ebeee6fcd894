"""A stand-in for a model, so that the examples need no account. It has OpenAI's chat API."""

import asyncio
import json

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

WORDS = ["Take", " the", " 9:40", " train", " from", " platform", " 2."]
USAGE = {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 12}
HEAD = {"id": "chat-1", "created": 0, "model": "scripted", "usage": USAGE}


async def words():
    for word in WORDS:
        yield word
        await asyncio.sleep(0.2)


def chunk(delta: dict, finish_reason: str | None = None) -> str:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return f"data: {json.dumps(HEAD | {'choices': [choice]})}\n\n"


async def chunks():
    async for word in words():
        yield chunk({"content": word})
    yield chunk({}, "stop") + "data: [DONE]\n\n"


async def complete(request: Request) -> Response:
    if (await request.json()).get("stream"):
        return StreamingResponse(chunks(), media_type="text/event-stream")
    message = {"role": "assistant", "content": "".join(WORDS)}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return JSONResponse(HEAD | {"choices": [choice]})


async def models(request: Request) -> Response:
    return JSONResponse({"object": "list", "data": [{"id": "scripted", "object": "model"}]})


app = Starlette(
    routes=[Route("/v1/chat/completions", complete, methods=["POST"]), Route("/v1/models", models)]
)
