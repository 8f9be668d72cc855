"""Runs the engine over recorded runs, with no server. See docs/replay.md."""
