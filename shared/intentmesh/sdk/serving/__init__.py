"""How an agent takes a request from the mesh, and runs its skill."""
