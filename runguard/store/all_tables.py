"""The metadata with every table in it, for code that goes through them all. A new table's module goes here."""

from runguard.store import (  # noqa: F401
    account_tables,
    alert_tables,
    audit,
    customer_caps,
    event_tables,
    key_uses,
    logins,
    run_tables,
    spend_tables,
    submissions,
)
from runguard.store.erasure import tombstones  # noqa: F401
from runguard.store.tables import metadata

__all__ = ["metadata"]
