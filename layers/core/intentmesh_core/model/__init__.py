"""The values that every layer shares: the envelope, the answer, errors and limits."""
