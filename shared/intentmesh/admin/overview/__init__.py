"""What the console and the command line show, put together from several parts of the mesh."""
