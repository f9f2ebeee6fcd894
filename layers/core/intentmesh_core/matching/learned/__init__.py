"""The matcher that learns from the descriptions and examples of skills."""
