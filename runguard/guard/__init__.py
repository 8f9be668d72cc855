"""Load a session, decide, and commit."""
