"""What the mesh knows of each peer's health, and how it chooses among peers."""
