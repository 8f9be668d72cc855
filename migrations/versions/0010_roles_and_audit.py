"""Team keys' roles, and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("keys", sa.Column("role", sa.Text))
    op.execute("UPDATE keys SET role = 'admin' WHERE app_uid IS NULL")
    op.create_table(
        "audit_entries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("actor_key_id", sa.Text),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("app_uid", sa.Text),
        sa.Column("app_id", sa.Text),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("before", sa.JSON),
        sa.Column("after", sa.JSON),
    )
    op.create_index("audit_by_account", "audit_entries", ["account_id", "at", "id"])
    op.create_index("audit_by_app", "audit_entries", ["app_uid", "action", "at", "id"])
    op.create_index("audit_by_time", "audit_entries", ["at"])
