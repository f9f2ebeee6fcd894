"""Reading large JSON without stalling the mesh."""
