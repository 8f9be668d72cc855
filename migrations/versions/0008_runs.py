"""A summary of each run."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), primary_key=True),
        sa.Column("app_uid", sa.Text, sa.ForeignKey("apps.uid", ondelete="CASCADE"), nullable=False),
        sa.Column("session_id", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text),
        sa.Column("customer_id", sa.Text),
        sa.Column("model", sa.Text),
        sa.Column("flow", sa.Text),
        sa.Column("last_tool", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("halted_by", sa.Text),
        sa.Column("has_tripped", sa.Boolean, nullable=False),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("cost_usd", sa.Text, nullable=False),
        sa.Column("cost_order", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
        sa.Column("last_day", sa.Integer, nullable=False),
        sa.Column("lot", sa.Integer, nullable=False),
        sa.Column("peaks", sa.JSON().with_variant(JSONB(), "postgresql"), nullable=False),
    )
    op.create_index("runs_by_start", "runs", ["app_uid", "state", "started_at", "id"])
    op.create_index("runs_by_cost", "runs", ["app_uid", "state", "cost_order", "id"])
    op.create_index("runs_by_session", "runs", ["app_uid", "session_id", "state", "started_at"])
    has_customer = sa.text("customer_id IS NOT NULL")
    op.create_index(
        "runs_by_customer",
        "runs",
        ["app_uid", "customer_id", "state", "started_at"],
        postgresql_where=has_customer,
        sqlite_where=has_customer,
    )
    op.create_index("runs_by_activity", "runs", ["state", "last_at"])
    op.create_index("runs_by_lot", "runs", ["app_uid", "last_day", "lot"])
