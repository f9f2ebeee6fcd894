"""Rate limits and spending limits."""
