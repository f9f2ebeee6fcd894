"""AWS SDK clients, request signing and parameters."""
