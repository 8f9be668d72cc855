"""A trip may be marked right or wrong."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"


def upgrade() -> None:
    for name in ("verdict", "verdict_note", "verdict_by"):
        op.add_column("events", sa.Column(name, sa.Text))
    op.add_column("events", sa.Column("verdict_at", sa.DateTime(timezone=True)))
    is_marked = sa.text("verdict IS NOT NULL")
    op.create_index(
        "events_marked",
        "events",
        ["account_id", "at", "id"],
        postgresql_where=is_marked,
        sqlite_where=is_marked,
    )
