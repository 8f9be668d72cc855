"""What erasure needs: tombstones, and a count of the times that customers' caps were deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "tombstones",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.add_column(
        "customer_caps_revision", sa.Column("erasures", sa.BigInteger, nullable=False, server_default="0")
    )
