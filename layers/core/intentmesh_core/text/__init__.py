"""Text as words, in any script."""
