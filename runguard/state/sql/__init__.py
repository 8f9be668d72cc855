"""The store in SQL: in a SQLite file, in Postgres, or in memory."""
