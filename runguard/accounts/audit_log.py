"""Audit entries for changes to the state store, which must work while the database is down."""

import asyncio
import contextlib
import logging
from collections import deque

from runguard.accounts.audit import Actor, Target, Values, record
from runguard.common.outage_log import OutageLog
from runguard.db.database import Database, DatabaseUnavailableError

_MOST_WAITING = 10_000

log = logging.getLogger(__name__)


class AuditLog:
    def __init__(self, database: Database, outage: OutageLog) -> None:
        self._database = database
        self._outage = outage
        self._waiting: deque[tuple[Actor, str, Target, Values, Values]] = deque()
        self._flushing = asyncio.Lock()  # a reader that flushes must also see what is already on its way

    async def record(
        self, actor: Actor, action: str, target: Target, before: Values = None, after: Values = None
    ) -> None:
        """While the database is down, the entry waits in memory."""
        if len(self._waiting) >= _MOST_WAITING:
            log.error("An audit entry is dropped, because too many are waiting for the database.")
            return
        self._waiting.append((actor, action, target, before, after))
        if not self._outage.is_ongoing:
            with contextlib.suppress(DatabaseUnavailableError):
                await self.flush()

    async def flush(self) -> None:
        async with self._flushing:
            while self._waiting:
                entry = self._waiting.popleft()
                try:
                    await self._database.write(record, *entry)
                except DatabaseUnavailableError:
                    self._waiting.appendleft(entry)
                    raise
