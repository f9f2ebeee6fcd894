"""Who may ask for what, and which peers may get it."""
