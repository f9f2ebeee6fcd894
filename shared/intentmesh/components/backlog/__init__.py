"""Jobs that wait for a peer: where they are kept, and which one starts when there is room."""
