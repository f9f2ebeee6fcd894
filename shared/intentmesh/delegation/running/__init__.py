"""Work while it runs: its attempts, its lease, waiting for it, and resuming it after a crash."""
