"""Importing the MCP servers of a host such as Claude Desktop, Cursor or VS Code into mesh.yaml."""
