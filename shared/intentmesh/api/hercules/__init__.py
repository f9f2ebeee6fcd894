"""The mesh as a Hercules node."""
