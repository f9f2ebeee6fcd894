"""The commands that set a mesh up, check it and run it."""
