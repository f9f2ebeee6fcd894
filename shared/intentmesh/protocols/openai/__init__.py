"""Peers that have the Chat Completions API."""
