"""One row for each run. Times are epoch seconds, so that thousands of rows are written without conversion."""

from datetime import timedelta

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from runguard.db.tables import UserText, metadata

RETENTION = timedelta(days=30)
LIVE, ENDED, HALTED = STATES = "live", "ended", "halted"
LOTS = 2**31
DAY_SECONDS = 86_400

_HAS_CUSTOMER = text("customer_id IS NOT NULL")
_IS_OF_SHARED_SESSION = text("customers IS NOT NULL")

runs = Table(
    "runs",
    metadata,
    # Sorted by code point, as SQLite and Python sort, whatever the database's locale.
    Column("id", UserText().with_variant(UserText(collation="C"), "postgresql"), primary_key=True),
    Column("app_uid", ForeignKey("apps.uid", ondelete="CASCADE"), nullable=False),
    Column("session_id", UserText, nullable=False),
    Column("run_id", UserText),
    Column("customer_id", UserText),
    Column("model", UserText),
    Column("flow", UserText),
    Column("last_tool", UserText),
    Column("state", Text, nullable=False),
    Column("halted_by", UserText),
    Column("has_tripped", Boolean, nullable=False),
    Column("calls", BigInteger, nullable=False),
    Column("cost_usd", Text, nullable=False),  # exact
    Column("cost_order", Double, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
    Column("last_day", Integer, nullable=False),  # days since 1970
    Column("lot", Integer, nullable=False),  # a hash of the id, so the lowest lots are a uniform sample
    Column("peaks", JSON().with_variant(JSONB(), "postgresql"), nullable=False),
    Column("customers", Text),  # in a shared session, the tags of those whom it served, with spaces between
    Column("observed", Boolean, nullable=False, server_default=false()),
    Index("runs_by_start", "app_uid", "state", "started_at", "id"),
    Index("runs_by_cost", "app_uid", "state", "cost_order", "id"),
    Index("runs_by_session", "app_uid", "session_id", "state", "started_at"),
    Index(
        "runs_by_customer",
        *("app_uid", "customer_id", "state", "started_at"),
        postgresql_where=_HAS_CUSTOMER,
        sqlite_where=_HAS_CUSTOMER,
    ),
    Index(
        "runs_shared", "app_uid", postgresql_where=_IS_OF_SHARED_SESSION, sqlite_where=_IS_OF_SHARED_SESSION
    ),
    Index("runs_by_activity", "state", "last_at"),
    Index("runs_by_lot", "app_uid", "last_day", "lot"),
)
