"""State in one SQLite file, which several worker processes may share."""
