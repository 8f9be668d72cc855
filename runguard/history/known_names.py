"""The customer, session or model that a person means by a filter."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from runguard.accounts.customer_caps import customer_caps
from runguard.db.spellings import spellings
from runguard.history.runs.tables import runs
from runguard.history.spend.tables import spend, spend_totals

_KEPT_IN = {"customer_id": (customer_caps, spend, runs), "session_id": (runs,), "model": (spend_totals,)}


def known_name(connection: Connection, app_uids: Collection[str], field: str, typed: str) -> str:
    """As it was typed, unless these apps know it only in another letter case."""
    places = [(table.c[field], table.c.app_uid.in_(app_uids)) for table in _KEPT_IN[field]]
    for column, is_own in places:
        if connection.scalar(select(column).where(is_own, column == typed).limit(1)) is not None:
            return typed
    found = (name for column, is_own in places for name in spellings(connection, column, typed, is_own))
    return next(found, typed)
