"""Checking callers' JWTs, and using the mesh's own key."""
