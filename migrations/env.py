"""Runs on the connection that RunGuard passes in, or else on the database that the environment names."""

from alembic import context
from sqlalchemy import Connection

from runguard.db.database import Database
from runguard.db.schema import is_modelled
from runguard.history.all_tables import metadata
from runguard.settings import load_settings


def run(connection: Connection) -> None:
    context.configure(connection, target_metadata=metadata, include_name=is_modelled, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if (given := context.config.attributes.get("connection")) is not None:
    run(given)
else:
    settings = context.config.attributes["settings"] = load_settings()
    with Database(settings).transaction(write=True) as own:
        run(own)
