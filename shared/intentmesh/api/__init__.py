"""The HTTP API. Handlers translate requests and responses, and never touch the store."""
