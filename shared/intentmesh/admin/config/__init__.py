"""Reading a config file, and applying it."""
