# yaml-language-server: $schema=./mesh.schema.json
# `intentmesh schema > mesh.schema.json` gives your editor completion for this file.
# `intentmesh check` checks it, and `intentmesh serve` runs it.

peers:
  - id: translator
    url: http://127.0.0.1:9001/
    protocol: http          # envelope | http | a2a | mcp | openai | hercules | lambda
    trust: trusted          # left out, a peer is unverified and gets no work
    skills:
      - id: translate
        description: Translate text between languages
        examples:
          - put this into French
          - how do you say good morning in Spanish
          - I need this letter in German
        keywords: [translate]
        cost_usd: 0.002
        effect: read        # or write; left out it is destructive, and text must be confirmed
        idempotent: true    # safe to run twice, so it can fail over after any failure

# With no callers, `serve` is open to programs on this machine only.
# `intentmesh token NAME` prints a token, and the entry to paste here.
#
# callers:
#   - id: admin
#     token_sha256: ...
#     role: operator
