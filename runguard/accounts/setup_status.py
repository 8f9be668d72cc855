"""Notes in memory what each app sends, so that no request waits for the database."""

from collections import defaultdict, deque
from collections.abc import Callable

from runguard.lib.redact import mask
from runguard.lib.times import utc
from runguard.store.activity import ANY_CALL, REJECTIONS_KEPT, Rejection, save_activity
from runguard.store.database import Database
from runguard.wire import Decision

# Noted like a check: the budget check runs on every call, yet guards no money until usage is reported.
USAGE = "usage"


class SetupStatus:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database = database
        self._clock = clock
        self._statuses: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        self._rejected: defaultdict[str, deque[Rejection]] = defaultdict(
            lambda: deque(maxlen=REJECTIONS_KEPT)
        )

    def decided(self, app_uid: str, decision: Decision) -> None:
        self._statuses[app_uid].update(decision.checks.items())
        if decision.budget is not None and decision.budget["spent_usd"] != "0":
            self._statuses[app_uid].add((USAGE, "passed"))

    def rejected(self, app_uid: str, path: str, status: int, code: str, detail: str) -> None:
        self._statuses.setdefault(app_uid, set())
        self._rejected[app_uid].append(Rejection(utc(self._clock()), path[:200], status, code, detail[:600]))

    async def flush(self) -> None:
        if not self._statuses:
            return
        seen = {
            uid: {ANY_CALL} | {check for check, status in statuses if status != "skipped"}
            for uid, statuses in self._statuses.items()
        }
        rejected = {uid: list(items) for uid, items in self._rejected.items()}
        self._statuses.clear()
        self._rejected.clear()
        for items in rejected.values():
            for item in items:
                item.detail = mask(item.detail)
        await self._database.write(save_activity, seen, rejected, self._clock())
