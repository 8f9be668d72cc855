"""A run may have been observed in spans."""

import sqlalchemy as sa
from alembic import op

revision = "0030"
down_revision = "0029"


def upgrade() -> None:
    op.add_column("runs", sa.Column("observed", sa.Boolean, nullable=False, server_default=sa.false()))
