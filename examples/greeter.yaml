# The mesh for agent.py and caller.py.
peers:
  - id: greeter
    url: http://127.0.0.1:8000/
    trust: trusted
    auth: {type: bearer, token_env: INTENTMESH_AGENT_SECRET}
    skills:
      - id: greet
        description: Greet someone by name
        examples: [say hello to Ada, welcome our colleague]
        effect: read
        cost_usd: 0.001
