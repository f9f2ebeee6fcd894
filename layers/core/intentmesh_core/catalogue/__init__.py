"""The config, the catalogue that is built from it, and the rules for changing it."""
