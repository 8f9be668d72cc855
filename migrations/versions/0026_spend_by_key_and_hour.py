"""Spend gains its key and its hour, and is also kept by the minute. Earlier spend has neither key nor hour."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SUMS = ("cost_dollars", "cost_picos", "fallback_dollars", "fallback_picos", "input_tokens", "output_tokens")
LABELS = {"model": NAME, "key_id": NAME}


def upgrade() -> None:
    _rebuild("spend", {"customer_id": NAME, "day": sa.Date})
    op.create_index("spend_by_day", "spend", ["app_uid", "day"])
    _rebuild("spend_totals", {"day": sa.Date})
    _create("spend_minutes", {"minute": sa.Integer})
    op.create_index("spend_minutes_by_time", "spend_minutes", ["minute"])
    _create("spend_recent", {"minute": sa.Integer, "customer_id": NAME, **LABELS})


def _rebuild(name: str, keys: dict[str, Any]) -> None:
    """SQLite cannot change a primary key in place."""
    kept = ", ".join(("app_uid", *keys, "model", *SUMS))
    op.execute(f"CREATE TABLE old_spend AS SELECT {kept} FROM {name}")
    op.drop_table(name)
    _create(name, {**keys, "hour": sa.Integer, **LABELS})
    op.execute(f"INSERT INTO {name} ({kept}, hour, key_id) SELECT {kept}, -1, '' FROM old_spend")
    op.drop_table("old_spend")


def _create(name: str, keys: dict[str, Any]) -> None:
    op.create_table(
        name,
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid", ondelete="CASCADE"), primary_key=True),
        *(sa.Column(key, kind, primary_key=True) for key, kind in keys.items()),
        *(sa.Column(column, sa.BigInteger, nullable=False) for column in SUMS),
    )
