"""Streamed chat through intentmesh and through the LiteLLM proxy, against one model server.

The method is that of `streams`, and the model takes 25 ms before its first token. Each intentmesh
call has a new idempotency key, whose claim is flushed to disk before the model is called. The load
is light, so that neither falls behind and joins tokens. The two take turns under it, and a stream's
CPU for starting and ending is not counted.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from benchmarks.gateways import litellm_command
from benchmarks.streams import Route, compare, run, start_mesh
from benchmarks.token_stream import token_peer

PATH = "/v1/chat/completions"


def chat_call(words):
    return {"model": "echo", "stream": True, "messages": [{"role": "user", "content": words}]}


async def start_litellm(stack, folder, url, program):
    port, model = harness.free_port(), {"model": "openai/echo", "api_base": url, "api_key": "none"}
    models = [{"model_name": "echo", "litellm_params": model}]
    command, env = litellm_command(folder, port, program, model_list=models)
    child = stack.enter_context(harness.process(command, cores=harness.MEASURED, env=env))
    await harness.until_listening(port)
    return port, child


async def main(options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = stack.enter_context(token_peer())
        await harness.until_listening(peer)
        url = f"http://127.0.0.1:{peer}/v1"
        model = harness.trusted("echo", url, protocol="openai", model="echo")
        started = {
            "LiteLLM": await start_litellm(stack, folder, url, options.litellm),
            "intentmesh": await start_mesh(stack, folder, [model]),
        }
        routes = [
            Route(name, port, PATH, chat_call, child) for name, (port, child) in started.items()
        ]
        await compare(Route("direct", peer, PATH, chat_call), routes, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", default=".tools/litellm/bin/litellm", help="its program")
    run(main, parser, streams=[25, 100], rounds=2)
