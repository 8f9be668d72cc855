"""Reads what a portion of spans depends on, in a few round trips however many spans it has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from runguard.accounts.cap_cache import CustomerCaps
from runguard.accounts.key_cache import App
from runguard.common.ids import scoped_key
from runguard.engine.session import Run, run_key
from runguard.guard.answers import keys_of_answer
from runguard.guard.counters import Cap, caps_of
from runguard.guard.stored_session import StoredSession
from runguard.observing.traces import Excerpt, TraceRecord, read_trace, trace_key
from runguard.state.base import Balance, Mark, Query, Record, Seen, counter_name
from runguard.state.cache import Cache
from runguard.state.failover import Route


@dataclass
class OpenSession:
    id: str
    key: str
    stored: StoredSession
    log: list[bytes] = field(default_factory=list)  # what this commit adds to its timeline


@dataclass
class OpenTrace:
    excerpt: Excerpt
    key: str
    record: TraceRecord
    session: OpenSession
    former: OpenSession | None  # the session of its own that it leaves for its conversation
    customer_id: str | None = None
    caps: Sequence[Cap] = ()

    @property
    def run_key(self) -> int:
        return _run_key(self.excerpt.trace_id)

    @property
    def earlier_run(self) -> Run | None:
        return (self.former or self.session).stored.run(self.run_key)


class Reading:
    """One attempt's view of the store."""

    def __init__(self, route: Route, cache: Cache, app: App, key_id: str, now: float) -> None:
        self.app, self.key_id, self.now = app, key_id, now
        self.traces: list[OpenTrace] = []
        self.seen: dict[str, Seen] = {}
        self.marks: dict[str, Mark | None] = {}
        self.balances: dict[str, Balance] = {}
        self._route, self._cache = route, cache
        self._records: dict[str, Record | None] = {}
        self._sessions: dict[str, OpenSession] = {}

    async def load(self, excerpts: Sequence[Excerpt], charge_id: str, own_caps: CustomerCaps) -> bool:
        """False if this very portion has been committed before."""
        app = self.app
        keys = [trace_key(app.uid, excerpt.trace_id) for excerpt in excerpts]
        if await self._read(keys, charge_id):
            return False
        found = []
        for excerpt, key in zip(excerpts, keys, strict=True):
            record = read_trace(self._copy_of(key) or self._records[key])
            if record is not None or excerpt.has_work:
                found.append(
                    (excerpt, key, record or TraceRecord(excerpt.conversation_id or excerpt.trace_id))
                )
        names = [name for excerpt, _, record in found for name in (record.session_id, _home(excerpt, record))]
        usages = [span.usage for excerpt, _, _ in found for span in excerpt.spans if span.usage]
        answers = [key for usage in usages for key in keys_of_answer(app.uid, usage)]
        await self._read([*(scoped_key(app.uid, name) for name in names), *answers])

        self.traces = [self._open(*each) for each in found]
        for trace in self.traces:
            run, session = trace.earlier_run, trace.session.stored.session
            trace.customer_id = trace.excerpt.customer_id or (run and run.customer_id) or session.customer_id
            trace.caps = caps_of(app, app.policy.budget, own_caps, self.key_id, trace.customer_id, self.now)
        caps = (cap.counter for trace in self.traces for cap in trace.caps)
        if counters := [*{*map(counter_name, self._sessions), *caps}]:
            values = await self._route.read(Query(self.now, counters=counters))
            self.balances = dict(zip(counters, values.balances, strict=True))
        moved = [trace for trace in self.traces if trace.former]
        logs = await self.logs(trace.former for trace in moved if trace.former)
        for trace, log in zip(moved, logs, strict=True):
            assert trace.former
            trace.former.log = log
        return True

    async def logs(self, sessions: Iterable[OpenSession]) -> list[list[bytes]]:
        """Their stored timelines."""
        sessions = list(sessions)
        if not (keys := [*{session.key for session in sessions if not session.stored.is_new}]):
            return [[] for _ in sessions]
        records = (await self._route.read(Query(self.now, keys, with_logs=True))).records
        logs = {key: record.log for key, record in zip(keys, records, strict=True) if record}
        return [logs.get(session.key, []) for session in sessions]

    async def _read(self, wanted: Iterable[str], charge_id: str = "") -> bool:
        if not (keys := [*dict.fromkeys(wanted)]):
            return False
        values = await self._route.read(Query(self.now, keys, charge_id=charge_id))
        for key, record, mark in zip(keys, values.records, values.marks, strict=True):
            self._records[key], self.marks[key], self.seen[key] = record, mark, Seen.of(record, mark)
        return values.is_charged

    def _open(self, excerpt: Excerpt, key: str, record: TraceRecord) -> OpenTrace:
        session = self._session(record.session_id)
        is_alone = set(session.stored.session.runs) <= {_run_key(excerpt.trace_id)}  # no other door uses it
        if (home := _home(excerpt, record)) == session.id or not is_alone:
            return OpenTrace(excerpt, key, record, session, None)
        return OpenTrace(excerpt, key, record, self._session(home), session)

    def _session(self, session_id: str) -> OpenSession:
        if (key := scoped_key(self.app.uid, session_id)) not in self._sessions:
            copy = self._copy_of(key)
            stored = StoredSession(copy or self._records[key], self.marks[key], self.now, copy is not None)
            self._sessions[key] = OpenSession(session_id, key, stored)
        return self._sessions[key]

    def _copy_of(self, key: str) -> Record | None:
        return self._cache.better_copy(key, self._records[key], self.marks[key], self._route.is_fallback)


def _home(excerpt: Excerpt, record: TraceRecord) -> str:
    """The first conversation that a trace names is its session."""
    is_unnamed = record.session_id == excerpt.trace_id
    return (excerpt.conversation_id if is_unnamed else None) or record.session_id


def _run_key(trace_id: str) -> int:
    """Apart from a run that another door has under this id, whose calls would count twice."""
    return run_key(f"\0trace {trace_id}")
