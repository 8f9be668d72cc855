"""The wiring of one server process, and its background jobs."""
