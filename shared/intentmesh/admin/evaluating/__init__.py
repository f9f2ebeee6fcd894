"""Measuring how well a config matches, for `intentmesh eval`."""
