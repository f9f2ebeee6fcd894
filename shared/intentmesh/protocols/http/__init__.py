"""Plain HTTP, for any endpoint that takes JSON."""
