"""The state store's tables. With SQLite they are in a file of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

_KEY = sa.Text(collation="C")


def upgrade() -> None:
    if op.get_bind().dialect.name != "postgresql":
        return
    _create("state_accounts", sa.Column("revision", sa.BigInteger, nullable=False))
    _create(
        "state_ledger",
        sa.Column("name", _KEY, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("held_until", sa.Double),
        sa.Column("revision", sa.BigInteger),
    )
    op.create_index("state_ledger_by_expiry", "state_ledger", ["expires"])
    for name, column in (("state_ledger_holds", "held_until"), ("state_ledger_changes", "revision")):
        where = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, "state_ledger", ["account", column], postgresql_where=where)
    _create(
        "state_records",
        sa.Column("key", _KEY, primary_key=True),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("logged", sa.BigInteger, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("balances", sa.LargeBinary, nullable=False),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
    op.create_index("state_records_by_expiry", "state_records", ["expires"])
    _create(
        "state_parts",
        sa.Column("key", _KEY, primary_key=True),
        sa.Column("part", _KEY, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
    _create(
        "state_outbox",
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("items", sa.LargeBinary, nullable=False),
    )


def _create(name: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(name, sa.Column("account", sa.Integer, primary_key=True, autoincrement=False), *columns)
