"""What the mesh reads in payloads and results: shapes, arguments, replies and questions."""
