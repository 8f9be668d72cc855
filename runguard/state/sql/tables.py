"""The store's tables. In Postgres a migration makes them, and a SQLite file gets them when it is opened."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()

_KEY = Text().with_variant(Text(collation="C"), "postgresql")  # sorted by code point, for ranges
_IS_HELD = text("held_until IS NOT NULL")
_IS_SHARED = text("revision IS NOT NULL")


def _table(name: str, *columns: Column[object] | Index) -> Table:
    return Table(name, metadata, Column("account", Integer, primary_key=True, autoincrement=False), *columns)


# An account's row is its lock. Its revision rises with every row that the ledger or the outbox is given.
accounts = _table("state_accounts", Column("revision", BigInteger, nullable=False))

ledger = _table(
    "state_ledger",
    Column("name", _KEY, primary_key=True),
    Column("value", LargeBinary, nullable=False),
    Column("expires", Double, nullable=False),
    Column("held_until", Double),  # of a hold that is open
    Column("revision", BigInteger),  # none for a row that Redis does not need
    Index("state_ledger_by_expiry", "expires"),
    Index("state_ledger_holds", "account", "held_until", postgresql_where=_IS_HELD, sqlite_where=_IS_HELD),
    Index(
        "state_ledger_changes", "account", "revision", postgresql_where=_IS_SHARED, sqlite_where=_IS_SHARED
    ),
)

records = _table(
    "state_records",
    Column("key", _KEY, primary_key=True),
    Column("version", Text, nullable=False),
    Column("logged", BigInteger, nullable=False),  # how many entries its log has ever had
    Column("expires", Double, nullable=False),
    Column("balances", LargeBinary, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Index("state_records_by_expiry", "expires"),
)

parts = _table(
    "state_parts",
    Column("key", _KEY, primary_key=True),
    Column("part", _KEY, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

outbox = _table(
    "state_outbox",
    Column("number", BigInteger, primary_key=True),
    Column("items", LargeBinary, nullable=False),
)
