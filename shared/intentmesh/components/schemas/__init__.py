"""Checking JSON against schemas without stalling the mesh."""
