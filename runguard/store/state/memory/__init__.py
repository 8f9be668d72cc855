"""What a server process remembers of the state store, so that it can go on without it."""
