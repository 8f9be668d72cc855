"""A session remembers the holds that it settled last. Older ones are filed in the store's records."""

import asyncio

from runguard.checks import installed_checks
from runguard.engine.decide import read_state
from runguard.engine.session import SETTLED_HOLDS_KEPT, Session
from runguard.store.state.base import CHARGE_MARK_SECONDS, Records, scoped_key
from runguard.wire import digest

_KEPT_AFTER_FILING = SETTLED_HOLDS_KEPT - 32


class SettledHolds:
    def __init__(self, records: Records) -> None:
        self._records = records

    async def prepare(self, key: str, session: Session, hold_id: str) -> bool:
        """Get the session ready to settle this hold. True if it has been settled before."""
        hold = digest(hold_id)
        if hold in session.settled:
            return True
        if len(session.settled) < _KEPT_AFTER_FILING:  # so it has filed none
            return False
        if len(session.settled) >= SETTLED_HOLDS_KEPT:
            oldest = (_record(key, old) for old in session.settled[:-_KEPT_AFTER_FILING])
            await asyncio.gather(*(self._records.put(name, b"1", CHARGE_MARK_SECONDS) for name in oldest))
            del session.settled[:-_KEPT_AFTER_FILING]
        is_open = hold in read_state(installed_checks()["budget"], session.states).holds
        if is_open or await self._records.get(_record(key, hold)) is None:
            return False
        session.settled.append(hold)
        return True


def _record(session_key: str, hold: int) -> str:
    app_uid, _, session = session_key.partition(":")
    return scoped_key(app_uid, f"settled:{session}:{hold}")
