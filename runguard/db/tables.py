"""What all tables share: their metadata and column types. Every change to a table needs a migration."""

from datetime import UTC, datetime

from sqlalchemy import (
    DateTime,
    Dialect,
    MetaData,
    Text,
    TypeDecorator,
)

from runguard.common.bodies.lenient_json import without_surrogates

metadata = MetaData()

_INDEXED_CHARACTERS = 256


class UtcDateTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class UserText(TypeDecorator[str]):
    """Any text. Postgres refuses NUL, so it is stored and searched for as its symbol."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _storable(value)


def _storable(text: str) -> str:
    return without_surrogates(text).replace("\0", "␀")


def indexed_name(name: str) -> str:
    """A model or a customer as it is stored. Postgres cannot index a row of more than 2,700 bytes."""
    return _storable(name[:_INDEXED_CHARACTERS])
