"""Brings the database up to date."""

import logging
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, text

from runguard.settings import Settings

if TYPE_CHECKING:
    from alembic.config import Config

log = logging.getLogger(__name__)

_ADVISORY_LOCK = 0x52756E4775617264  # "RunGuard"
_alembic_lock = threading.Lock()  # Alembic keeps its context in module variables


def migrate(connection: Connection, settings: Settings) -> None:
    """Needs a write transaction, which on SQLite is itself the lock against other processes."""
    from alembic import command

    if connection.dialect.name == "postgresql":
        lock(connection)
    with _alembic_lock:
        current, known = _revisions(connection)
        if current is not None and current not in known:
            log.warning("A later release has migrated the database (to %s): upgrade this server.", current)
        elif current != known[0]:
            config = _config(connection)
            config.attributes["settings"] = settings  # for migrations that read encrypted columns
            command.upgrade(config, "head")


def lock(connection: Connection) -> None:
    """On Postgres: nobody else migrates until this transaction ends, and its statements may take any time."""
    connection.execute(text("SET LOCAL statement_timeout = 0"))
    connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _ADVISORY_LOCK})


def is_from_later_release(connection: Connection) -> bool:
    current, known = _revisions(connection)
    return current is not None and current not in known


def is_modelled(name: str | None, *_: Any) -> bool:
    """False for what exists on Postgres alone: the trigram index, and the state store's tables."""
    return name != "events_search" and not (name or "").startswith("state_")


def _revisions(connection: Connection) -> tuple[str | None, list[str]]:
    """The database's, and those of this release, newest first."""
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory.from_config(_config(connection)).walk_revisions()
    return MigrationContext.configure(connection).get_current_revision(), [each.revision for each in scripts]


def _config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    return config


def _scripts() -> Path:
    package = Path(__file__).parent.parent
    in_wheel = package / "_migrations"
    return in_wheel if in_wheel.is_dir() else package.parent / "migrations"
