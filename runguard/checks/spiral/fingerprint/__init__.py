"""Calls and results reduced to hashes, so that no text is stored."""
