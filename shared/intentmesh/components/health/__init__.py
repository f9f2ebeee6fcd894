"""Peers' health and calls in flight."""
