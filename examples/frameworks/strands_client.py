"""Uses the mesh as a remote agent in Strands."""

import sys

from strands.agent.a2a_agent import A2AAgent

mesh = A2AAgent("http://127.0.0.1:8420/a2a")
print(mesh(sys.argv[1]))
