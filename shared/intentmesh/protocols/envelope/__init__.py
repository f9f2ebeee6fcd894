"""The mesh's own envelope, over HTTP."""
