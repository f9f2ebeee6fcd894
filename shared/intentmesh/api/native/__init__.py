"""The endpoints of the mesh's own HTTP API."""
