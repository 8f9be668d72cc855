"""Providers' keys, and the time at which a RunGuard key expires."""

import sqlalchemy as sa
from alembic import op

from runguard.db.tables import UtcDateTime

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    op.add_column("keys", sa.Column("expires_at", UtcDateTime))
    op.create_table(
        "provider_keys",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("upstream", sa.Text, primary_key=True),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("stored_at", UtcDateTime, nullable=False),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
    )
