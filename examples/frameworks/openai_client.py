"""Streams an answer through the mesh with the `openai` client, from whichever peer fits."""

import os
import sys

from openai import OpenAI

token = os.environ.get("INTENTMESH_TOKEN", "none")  # a mesh with no callers takes any
client = OpenAI(base_url="http://127.0.0.1:8420/v1", api_key=token)
messages = [{"role": "user", "content": sys.argv[1]}]
for chunk in client.chat.completions.create(model="auto", messages=messages, stream=True):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print(f"\n(from {chunk.model})")
