"""Customers' own caps."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "customer_caps",
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid"), primary_key=True),
        sa.Column("customer_id", sa.Text, primary_key=True),
        sa.Column("daily_usd", sa.Text),
        sa.Column("monthly_usd", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.create_index("customer_caps_by_revision", "customer_caps", ["revision"])
    counter = op.create_table(
        "customer_caps_revision", sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False)
    )
    op.bulk_insert(counter, [{"revision": 0}])
