# yaml-language-server: $schema=../mesh.schema.json
# A fuller config than `intentmesh init` writes. docs/configuration.md describes every key.

router:
  default_timeout_ms: 20000
  breaker: {failures: 5, open_s: 30}

policy:
  max_root_cost_usd: 2
  allow_origins: ["http://127.0.0.1:9005"]   # a private origin that may register itself

matching:
  overrides:
    - {phrase: chargeback, intent: refund}

peers:
  # Two peers offer one skill, so each is the other's failover.
  - id: translator-a
    url: http://127.0.0.1:9001/
    protocol: http
    trust: verified
    auth: {type: bearer, token_env: TRANSLATOR_TOKEN}
    health_url: http://127.0.0.1:9001/healthz
    skills:
      - &translate
        id: translate
        description: Translate text between languages
        examples: [put this into French, how do you say thank you in Japanese]
        keywords: [translate]
        effect: read
        cost_usd: 0.002
        quality: 0.9
        idempotent: true
  - id: translator-b
    url: http://127.0.0.1:9002/
    protocol: http
    trust: trusted
    skills:
      - {<<: *translate, cost_usd: 0.001, quality: 0.7}

  # Not idempotent: once a request may have reached it, the mesh never sends that request again.
  - id: billing
    url: http://127.0.0.1:9003/
    trust: verified
    clearance: confidential
    max_concurrency: 8
    skills:
      - id: refund
        description: Refund a customer's order
        examples: [give the customer their money back, this order was charged twice]
        cost_usd: 0.05
        effect: destructive   # text alone gets `confirm`
        approval: true        # and each call waits for an operator

  # With `skills` left out, they are read from the agent's card.
  - id: travel
    url: http://127.0.0.1:9004/
    protocol: a2a
    trust: provisionally-trusted

# No one holds a token for these digests. Replace each with one from `intentmesh token`.
callers:
  - id: admin
    token_sha256: "0000000000000000000000000000000000000000000000000000000000000001"
    role: operator
  - id: planner
    token_sha256: "0000000000000000000000000000000000000000000000000000000000000002"
    allow: [translate, refund]
    budget_usd_per_day: 10
    rate_per_minute: 600
    reply_to: ["https://planner.example/callbacks/"]
