"""The Chat Completions API, for chat clients as callers."""
