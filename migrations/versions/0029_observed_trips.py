"""A trip may have been observed in spans."""

import sqlalchemy as sa
from alembic import op

revision = "0029"
down_revision = "0028"


def upgrade() -> None:
    op.add_column("events", sa.Column("observed", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index(
        "events_observed",
        "events",
        ["account_id", "at", "id"],
        postgresql_where=sa.text("observed"),
        sqlite_where=sa.text("observed = 1"),
    )
