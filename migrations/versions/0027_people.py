"""A login may belong to a person who signed on, and then has no key."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    with op.batch_alter_table("logins") as logins:
        logins.alter_column("key_id", existing_type=sa.Text, nullable=True)
        logins.add_column(sa.Column("account_id", sa.Integer))
        for name in ("person", "role", "terms"):
            logins.add_column(sa.Column(name, sa.Text))
        logins.create_foreign_key("logins_account", "accounts", ["account_id"], ["id"])
