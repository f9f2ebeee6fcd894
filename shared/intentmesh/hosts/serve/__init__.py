"""The whole mesh in one long-lived process."""
