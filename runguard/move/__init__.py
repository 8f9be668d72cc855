"""Copies the SQLite files of a data folder into Postgres and Redis. `run.move` is the way in."""
