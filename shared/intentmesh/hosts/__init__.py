"""The processes that run a mesh. Only a host chooses a store."""
