"""The pool of connections to Postgres, which follows the primary through a failover."""

from typing import Any

import sqlalchemy
from sqlalchemy import URL, Engine, event, exc
from sqlalchemy.engine import ExceptionContext

from runguard.settings import SettingsError

READ_ONLY = "25006"

_DEFAULTS = {"connect_timeout": "3", "keepalives_idle": "10", "tcp_user_timeout": "10000"}


def postgres_engine(address: str) -> Engine:
    try:
        url = sqlalchemy.make_url(address).set(drivername="postgresql+psycopg")
        if "@" in (url.host or ""):  # an unescaped @ in the password; errors would print the rest of it
            raise ValueError
        # Otherwise the first host that answers is taken, also when it has become a standby.
        primary = {"target_session_attrs": "read-write"} if "," in hosts_of(url) else {}
        options: dict[str, Any] = {
            key: value for key, value in (_DEFAULTS | primary).items() if key not in url.query
        }
        engine = sqlalchemy.create_engine(
            url,
            # Unprepared statements suit PgBouncer, and let the planner see each search's words.
            connect_args={**options, "prepare_threshold": None},
            pool_size=4,
            max_overflow=6,
            pool_timeout=5,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except (exc.ArgumentError, ValueError):
        raise SettingsError(
            "RUNGUARD_DATABASE_URL is wrong: write postgresql://user:password@host/name, "
            "with special characters percent-encoded."
        ) from None
    event.listen(engine, "handle_error", _drop_pool_if_read_only)
    return engine


def hosts_of(url: URL) -> str:
    hosts = ", ".join(url.normalized_query.get("host", ()))
    return hosts if "," in hosts else f"{url.host or hosts or 'its socket'}:{url.port or 5432}"


def _drop_pool_if_read_only(context: ExceptionContext) -> None:
    """These connections would stay healthy and read-only for ever. New ones find the new primary."""
    if getattr(context.original_exception, "sqlstate", None) == READ_ONLY:
        context.is_disconnect = True
