"""The account's policy, and the URLs that its placeholders stand for."""

import sqlalchemy as sa
from alembic import op

from runguard.db.tables import UtcDateTime

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.add_column("accounts", sa.Column("policy", sa.JSON, nullable=False, server_default="{}"))
    op.create_table(
        "account_policy_urls",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("placeholder", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("sealed", sa.Text, nullable=False),
        sa.Column("retired_at", UtcDateTime),
    )
