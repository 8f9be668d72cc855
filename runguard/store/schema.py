"""Brings the database up to date."""

import logging
import threading
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, text

log = logging.getLogger(__name__)

_ADVISORY_LOCK = 0x52756E4775617264  # "RunGuard"
_alembic_lock = threading.Lock()  # Alembic keeps its context in module variables


def migrate(connection: Connection) -> None:
    """Needs a write transaction, which on SQLite is itself the lock against other processes."""
    from alembic import command
    from alembic.config import Config
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory

    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL statement_timeout = 0"))
        connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _ADVISORY_LOCK})
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    with _alembic_lock:
        current = MigrationContext.configure(connection).get_current_revision()
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        if current is not None and current not in known:
            log.warning("A later release has migrated the database (to %s): upgrade this server.", current)
        elif current != known[0]:
            command.upgrade(config, "head")


def is_modelled(name: str | None, *_: Any) -> bool:
    """False for what only a migration knows: the trigram index exists on Postgres alone."""
    return name != "events_search"


def _scripts() -> Path:
    package = Path(__file__).parent.parent
    in_wheel = package / "_migrations"
    return in_wheel if in_wheel.is_dir() else package.parent / "migrations"
