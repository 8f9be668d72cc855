"""Connections to Postgres and SQLite, migrations and paging. Each subject has its own tables."""
