"""All of a process's backlogs, within a bound. The app that uses the most memory is the one that loses some."""

import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.guard.local.backlog import Backlog
from runguard.infra import metrics
from runguard.store.state.base import Snapshot
from runguard.store.state.memory.known import KnownState

MOST_BYTES = 48 << 20
_FREED_AT_A_TIME = 1 / 32
_KEPT_WHEN_SHORT = 8  # of a session's entries, and of its timeline
_SECONDS_BETWEEN_LOGS = 60

log = logging.getLogger("runguard.guard")


class Backlogs:
    """A backlog is open until its write-back begins. Then it is sealed, and the session gets a new one."""

    def __init__(self, known: KnownState, clock: Callable[[], float]) -> None:
        self.most_bytes = MOST_BYTES
        self.open: OrderedDict[str, Backlog] = OrderedDict()
        self.sealed: dict[str, Backlog] = {}
        self._known = known
        self._clock = clock
        self._sizes: dict[str, int] = {}  # of the open ones
        self._app_sizes: Counter[str] = Counter()
        self._bytes = self._sealed_bytes = 0
        self._logged_at: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self.open or self.sealed)

    def __contains__(self, key: str) -> bool:
        return key in self.open or key in self.sealed

    def state_of(self, key: str) -> Snapshot:
        backlog = self.open.get(key) or self.sealed.get(key)
        return backlog.state if backlog else self._known.session(key)

    def of(self, key: str, app: App, session_id: str | None) -> Backlog:
        """Call `account_for` after changing it."""
        if (backlog := self.open.get(key)) is None:
            backlog = self.open[key] = Backlog(key, app, session_id, self.state_of(key), self._clock())
        backlog.used_at = self._clock()
        return backlog

    def account_for(self, backlog: Backlog) -> None:
        self._resize(backlog, backlog.size)
        while self._bytes > self.most_bytes:
            ((app_uid, size),) = self._app_sizes.most_common(1)
            target = size - self.most_bytes * _FREED_AT_A_TIME
            for shrunk in self._shed([each for each in self.open.values() if each.app.uid == app_uid]):
                self._resize(shrunk, shrunk.size if shrunk.key in self.open else 0)
                if self._app_sizes[app_uid] <= target:
                    break

    def seal(self, key: str) -> Backlog | None:
        """None while too much is sealed already, since nothing can be shed from that."""
        if self._sealed_bytes > self.most_bytes / 2:
            return None
        backlog = self.sealed[key] = self.open.pop(key)
        self._resize(backlog, 0)
        self._sealed_bytes += backlog.size
        backlog.sealed_at = self._clock()
        return backlog

    def remove(self, sealed: Backlog) -> None:
        del self.sealed[sealed.key]
        self._sealed_bytes -= sealed.size

    def _resize(self, backlog: Backlog, size: int) -> None:
        growth, app_uid = size - self._sizes.pop(backlog.key, 0), backlog.app.uid
        if size:
            self._sizes[backlog.key] = size
        self._bytes += growth
        self._app_sizes[app_uid] += growth
        if not self._app_sizes[app_uid]:
            del self._app_sizes[app_uid]

    def _shed(self, backlogs: list[Backlog]) -> Iterator[Backlog]:
        """Give up ever more of one app's, the least valuable first. Yields each backlog that has changed."""
        app = backlogs[0].app
        sessions = [backlog for backlog in backlogs if backlog.session_id is not None]
        sessions.sort(key=lambda backlog: (backlog.is_halted, backlog.used_at))
        for backlog in sessions:
            if max(len(backlog.entries), len(backlog.timeline)) > _KEPT_WHEN_SHORT:
                backlog.trim_timeline(_KEPT_WHEN_SHORT)
                self._dropped("repeat_marks", backlog.sum_entries(_KEPT_WHEN_SHORT), app)
                yield backlog

        rest = self.of(
            f"{app.uid}:rest:0000", app, None
        )  # like every key, it ends in digits that choose a shard
        for backlog in sessions:
            self._dissolve(backlog, rest)
            self._resize(rest, rest.size)
            yield backlog
        self._dropped("repeat_marks", rest.sum_entries(doubtful_too=True), app)
        yield rest
        while rest.trips:
            self._dropped("trips", len(rest.pop_trips().events), app)
            yield rest

        rows, rest.sums = list(rest.sums.values()), {}
        rest.add_sums(replace(row, model="", customer_id="", is_in_customer_ledger=False) for row in rows)
        self._dropped("spend_details", len(rows) - len(rest.sums), app)
        yield rest
        self._dropped("spend", len(self.open.pop(rest.key).sums), app)
        for row in rest.rows():
            self._known.books.count(row, -1)
        yield rest

    def _dissolve(self, backlog: Backlog, rest: Backlog) -> None:
        """The session's state is lost. Its trips and its spend are not."""
        del self.open[backlog.key]
        self._dropped("sessions", backlog.has_state, backlog.app)
        self._dropped("repeat_marks", backlog.sum_entries(), backlog.app)
        rest.began_at = min(rest.began_at, backlog.began_at)
        rest.add_sums(backlog.sums.values())
        for entry in backlog.entries:
            rest.add_entry(replace(entry, claim=None, receipt=b"", hold_id=None))
        for trips in backlog.trips:
            rest.add_trips(trips._replace(timeline=trips.timeline[-_KEPT_WHEN_SHORT:]))

    def _dropped(self, what: str, count: int, app: App) -> None:
        if not count:
            return
        metrics.OUTAGE_DROPPED.labels(what).inc(count)
        now = time.monotonic()
        if now - self._logged_at.get(what, -_SECONDS_BETWEEN_LOGS) >= _SECONDS_BETWEEN_LOGS:
            self._logged_at[what] = now
            log.error(
                "The outage's memory is full, so %s are being dropped (runguard_outage_dropped_total).",
                "sums of spend" if what == "spend" else what.replace("_", " "),
                extra={"app_id": app.app_id},
            )
