"""Spend by app, day, model and customer; a trip's customer and model."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
COST = ("cost_dollars", "cost_picos")
SUMS = (*COST, "fallback_dollars", "fallback_picos", "input_tokens", "output_tokens")


def upgrade() -> None:
    op.create_table(
        "spend_sources",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, nullable=False),
    )
    _create_sums("spend", {"customer_id": NAME, "day": sa.Date, "model": NAME}, SUMS)
    op.create_index("spend_by_day", "spend", ["app_uid", "day"])
    refund = sa.text("cost_dollars < 0")
    op.create_index("spend_refunds", "spend", ["app_uid"], postgresql_where=refund, sqlite_where=refund)
    _create_sums("spend_totals", {"day": sa.Date, "model": NAME}, SUMS)
    _create_sums("spend_ranks", {"customer_id": NAME, "period": NAME}, COST)
    op.create_index(
        "spend_ranks_by_cost",
        "spend_ranks",
        ["app_uid", "period", sa.text("cost_dollars DESC"), sa.text("cost_picos DESC"), "customer_id"],
    )

    for column, index in (("customer_id", "events_by_customer"), ("model", "events_by_model")):
        op.add_column("events", sa.Column(column, sa.Text))
        op.create_index(index, "events", ["account_id", column, "at", "id"])


def _create_sums(name: str, keys: dict[str, Any], sums: tuple[str, ...]) -> None:
    op.create_table(
        name,
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid", ondelete="CASCADE"), primary_key=True),
        *(sa.Column(key, kind, primary_key=True) for key, kind in keys.items()),
        *(sa.Column(column, sa.BigInteger, nullable=False) for column in sums),
    )
