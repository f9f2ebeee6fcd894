"""Stored delegations: claims on keys, outcomes and the index by time."""
