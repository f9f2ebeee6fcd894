"""Uses the mesh as a LangChain chat model."""

import os
import sys

from langchain_openai import ChatOpenAI


def mesh_model(url: str) -> ChatOpenAI:
    token = os.environ.get("INTENTMESH_TOKEN", "none")  # a mesh with no callers takes any
    return ChatOpenAI(model="auto", base_url=f"{url}/v1", api_key=token)


if __name__ == "__main__":
    for chunk in mesh_model("http://127.0.0.1:8420").stream(sys.argv[1]):
        print(chunk.content, end="", flush=True)
    print()
