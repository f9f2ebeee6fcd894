"""The trials of `benchmarks.limits`."""
