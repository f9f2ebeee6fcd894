"""The Model Context Protocol over streamable HTTP, for callers and for peers."""
