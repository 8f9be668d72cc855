"""What the state store holds of an app's sessions and customers, for an erasure."""

from dataclasses import dataclass, field

import msgspec

from runguard.engine.session import Session
from runguard.guard.transaction import session_of_receipt
from runguard.proxy.other_routes.background import Debt, read_debt
from runguard.store.state.base import Erasing, Found


@dataclass
class Holdings:
    sessions: list[tuple[Found, str | None]] = field(default_factory=list)  # with the customer's id
    receipts: list[tuple[Found, str | None]] = field(default_factory=list)  # with the session's key
    debts: list[tuple[Found, Debt]] = field(default_factory=list)


async def search(store: Erasing, app_uid: str) -> Holdings:
    held = Holdings()
    async for found in store.scan(app_uid):
        value, found = found.value, found._replace(value=b"")  # all the values together may be large
        if found.kind == "session":
            held.sessions.append((found, _customer_of(value)))
        elif found.kind == "receipt":
            held.receipts.append((found, session_of_receipt(value)))
        elif (debt := read_debt(value)) is not None:
            held.debts.append((found, debt))
    return held


def _customer_of(head: bytes) -> str | None:
    """Also of a session that has been idle for too long, but is still stored."""
    try:
        return msgspec.msgpack.decode(head, type=Session).customer_id
    except (msgspec.DecodeError, UnicodeError):
        return None
