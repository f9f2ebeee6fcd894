"""What a chat client needs around `delegate`, since it sends neither a key nor an id."""
