"""The stored catalogue, its matching index and its audit trail."""
