"""What the mesh learns from its callers: scores for peers, and corrections to its matching."""
