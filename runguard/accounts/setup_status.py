"""Notes in memory what each app sends, so that no request waits for the database."""

from collections import defaultdict, deque
from collections.abc import Callable

from runguard.lib.redact import mask
from runguard.lib.times import utc
from runguard.store.activity import (
    ANY_CALL,
    FALLBACK_PRICE,
    GAPS_KEPT,
    REJECTIONS_KEPT,
    UNMETERED_ROUTE,
    Rejection,
    save_activity,
)
from runguard.store.database import Database
from runguard.wire import Decision

# Noted like a check: the budget check runs on every call, yet guards no money until usage is reported.
USAGE = "usage"
_LONGEST_NAME = 256


class SetupStatus:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database = database
        self._clock = clock
        self._statuses: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        self._gaps: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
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

    def charged_fallback(self, app_uid: str, model: str) -> None:
        self._note_gap(app_uid, FALLBACK_PRICE, model)

    def unmetered(self, app_uid: str, route: str) -> None:
        self._note_gap(app_uid, UNMETERED_ROUTE, mask(route[:_LONGEST_NAME]))

    def _note_gap(self, app_uid: str, kind: str, name: str) -> None:
        self._statuses.setdefault(app_uid, set())
        if len(names := self._gaps[app_uid, kind]) < GAPS_KEPT:
            names.add(name if len(name) <= _LONGEST_NAME and name.isprintable() else "")

    async def flush(self) -> None:
        if not self._statuses:
            return
        seen = {
            uid: {ANY_CALL} | {check for check, status in statuses if status != "skipped"}
            for uid, statuses in self._statuses.items()
        }
        for (uid, kind), names in self._gaps.items():
            seen[uid].update(kind + name for name in names)
        rejected = {uid: list(items) for uid, items in self._rejected.items()}
        self._statuses.clear()
        self._gaps.clear()
        self._rejected.clear()
        for items in rejected.values():
            for item in items:
                item.detail = mask(item.detail)
        await self._database.write(save_activity, seen, rejected, self._clock())
