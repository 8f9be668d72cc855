"""The customers whom a run of a shared session has served."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("runs", sa.Column("customers", sa.Text))
    is_shared = sa.text("customers IS NOT NULL")
    op.create_index("runs_shared", "runs", ["app_uid"], postgresql_where=is_shared, sqlite_where=is_shared)
