"""What operators do: apply a config, manage peers, and read history and usage."""
