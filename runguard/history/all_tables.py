"""The metadata with every table in it, for code that goes through them all. A new table's module goes here."""

from runguard.accounts import audit, customer_caps, key_uses, logins, price_refresh, submissions  # noqa: F401
from runguard.accounts import tables as account_tables  # noqa: F401
from runguard.alerts import tables as alert_tables  # noqa: F401
from runguard.db.tables import metadata
from runguard.history import tombstones  # noqa: F401
from runguard.history.runs import tables as run_tables  # noqa: F401
from runguard.history.spend import tables as spend_tables  # noqa: F401
from runguard.history.trips import tables as event_tables  # noqa: F401

__all__ = ["metadata"]
