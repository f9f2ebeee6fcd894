"""A2A 1.0 and 0.3 over JSON-RPC, for callers and for peers."""
