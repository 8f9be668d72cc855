"""Channels and alerts of a whole account, and the app that each delivery is about."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    # SQLite changes a column by making its table again, and dropping the old one deletes the deliveries.
    is_rebuilt = op.get_bind().dialect.name == "sqlite"
    if is_rebuilt:
        op.execute("CREATE TABLE kept_deliveries AS SELECT * FROM deliveries")
        op.execute("DELETE FROM deliveries")
    with op.batch_alter_table("channels") as channels:
        channels.alter_column("app_uid", nullable=True)
        channels.add_column(sa.Column("account_id", sa.Integer))
        channels.create_foreign_key("channels_account", "accounts", ["account_id"], ["id"])
        channels.create_index("channels_by_account", ["account_id"])
    for name in ("notifications", "storms", "cap_marks"):
        with op.batch_alter_table(name) as table:
            table.alter_column("app_uid", nullable=True)
    if is_rebuilt:
        op.execute("INSERT INTO deliveries SELECT * FROM kept_deliveries")
        op.drop_table("kept_deliveries")
    op.add_column("deliveries", sa.Column("app_uid", sa.Text))
    op.execute(
        "UPDATE deliveries SET app_uid = (SELECT app_uid FROM channels WHERE channels.id = channel_id)"
    )
    op.create_index("deliveries_by_app", "deliveries", ["app_uid", "channel_id", "created_at", "id"])
