"""A session as a store keeps it.

Its record has a part for each run, and may be lost. So whatever must not be lost also goes into a checkpoint, which
is a mark in the ledger: the session's halts, its customers and its added budget. The checkpoint of a
stopped or halted session outlasts its record, as its counter does.
"""

import base64
import binascii
import logging
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from runguard.common import metrics
from runguard.common.ids import new_id
from runguard.engine.resume import RESUMED_MEMO
from runguard.engine.session import (
    CLOCKS_DIFFER_SECONDS,
    FORMAT,
    RUNS_KEPT,
    SESSION_IDLE_SECONDS,
    Run,
    Session,
)
from runguard.state.base import Mark, Record, StoreUnavailableError, Write, pack

_RENEWAL_SECONDS = 60
_CHECKPOINT_SECONDS = SESSION_IDLE_SECONDS + _RENEWAL_SECONDS

log = logging.getLogger(__name__)


class Checkpoint(Struct, array_like=True):
    session: Session
    runs: dict[str, bytes]

    def as_mark(self, previous: Mark | None, now: float) -> Mark:
        value = f"{self.session.checkpoint}:{base64.b64encode(pack(self)).decode()}"
        return Mark.replacing(previous, value, self.session.spend_expires(now) + _RENEWAL_SECONDS)


_unpack_session = msgspec.msgpack.Decoder(Session).decode
_unpack_run = msgspec.msgpack.Decoder(Run).decode
_unpack_checkpoint = msgspec.msgpack.Decoder(Checkpoint).decode


def forgetting(previous: Mark | None, now: float) -> Mark:
    """A checkpoint of nothing. It makes every copy of the session void."""
    return Mark.replacing(previous, f"{new_id()}:", now + _CHECKPOINT_SECONDS)


class StoredSession:
    def __init__(self, record: Record | None, mark: Mark | None, now: float, is_copy: bool = False) -> None:
        """`is_copy`: the record is this server's own, and the store has another or none."""
        self.mark = mark
        self.runs: dict[int, Run] = {}  # those in use, which are written back
        self._now = now
        self._parts = record.parts if record else {}
        self._unwritten: Sequence[str] = list(self._parts) if is_copy else ()
        self._outdated: list[str] = []
        session = read_head(record.value) if record else None
        if session is not None and session.is_idle(now):
            session = None
        self._replaces = is_copy or (record is not None and session is None)
        latest = mark.value.partition(":")[0] if mark else ""
        if mark is not None and latest and (session is None or session.checkpoint != latest):
            session = self._catch_up(session, mark)
        self.is_new = session is None
        if session is None:
            session = Session(started_at=now, last_at=now, checkpoint=latest)
            self._parts, self._unwritten, self._replaces = {}, (), record is not None
        elif session.started_at > now + CLOCKS_DIFFER_SECONDS:
            session.started_at = now
        self.session = session
        self._checkpointed = _lasting(session)

    def run(self, key: int) -> Run | None:
        if key in self.runs:
            return self.runs[key]
        stored = self._parts.get(str(key))
        try:
            return None if stored is None else _unpack_run(stored)
        except (msgspec.DecodeError, UnicodeError):
            _report_unreadable("run")
            return None

    def all_runs(self) -> dict[int, Run]:
        """The least recently used first."""
        return {key: run for key in self.session.runs if (run := self.run(key)) is not None}

    def use(self, key: int, run: Run) -> None:
        order = self.session.runs
        if not order or order[-1] != key:
            self.session.runs = [*(other for other in order if other != key), key]
        self.runs[key] = run

    def replace_runs(self, runs: dict[int, Run]) -> None:
        """The next write has these and no others."""
        self.runs = runs
        self._parts, self._unwritten, self._outdated, self._replaces = {}, (), [], True

    def write(
        self, version: str, log: Sequence[bytes], keeps_windows: bool, is_in_memory: bool = False
    ) -> tuple[Write, Record, Mark | None]:
        """The write, the record as it will then be, and a new checkpoint if one is due.

        With `keeps_windows` one is always due, and it has the runs in use, so that they go on in another store.
        In memory one is written only for halts, because it would replace a stored one that memory has not seen.
        """
        session, parts = self.session, self._parts
        had_halts = bool(session.halted)
        dropped = self._outdated
        if len(session.runs) > RUNS_KEPT:
            dropped = dropped + [str(key) for key in session.runs[:-RUNS_KEPT]]
            del session.runs[:-RUNS_KEPT]
        changed = {name: parts[name] for name in self._unwritten}
        for key, run in self.runs.items():
            changed[str(key)] = pack(run)
            if (run.halt is not None) != (key in session.halted):
                session.halted = sorted({*session.halted} ^ {key})
        parts = parts | changed
        if dropped := [name for name in dropped if name not in changed or int(name) not in session.runs]:
            session.halted = [key for key in session.halted if key in session.runs]
            changed, parts = (
                {name: each[name] for name in each if name not in dropped} for each in (changed, parts)
            )
        mark = None
        may_checkpoint = not is_in_memory or had_halts or session.halted
        if keeps_windows or (may_checkpoint and self._is_checkpoint_due()):
            session.checkpoint, session.checkpointed_at = new_id(), self._now
            kept = map(str, (*session.halted, *(self.runs if keeps_windows else ())))
            runs = {name: parts[name] for name in kept if name in parts}
            mark = Checkpoint(session, runs).as_mark(self.mark, self._now)
        head = pack(session)
        write = Write(version, head, SESSION_IDLE_SECONDS, changed, dropped, log, self._replaces)
        return write, Record(version, head, parts), mark

    def rewrite(self, version: str, log: Sequence[bytes]) -> tuple[Write, Mark]:
        """A write that replaces the whole record with the runs in use and this log, and its checkpoint."""
        session = self.session
        session.runs = [key for key in session.runs if key in self.runs]
        session.halted = [key for key in session.halted if key in self.runs]
        self.replace_runs(self.runs)
        self._checkpointed = ()  # so that one is due
        write, _, mark = self.write(version, log, keeps_windows=False)
        assert mark is not None
        return write, mark

    def _is_checkpoint_due(self) -> bool:
        if (lasting := _lasting(self.session)) != self._checkpointed:
            return True
        is_recent = self.mark is not None and abs(self._now - self.session.checkpointed_at) < _RENEWAL_SECONDS
        return any(lasting) and not is_recent

    def _catch_up(self, stale: Session | None, mark: Mark) -> Session | None:
        """Merge a newer checkpoint into the record. The checkpoint wins, and halts that it lacks are dropped."""
        checkpoint = read_checkpoint(mark)
        if checkpoint is None:
            return None
        if checkpoint.session.is_idle(self._now):
            if self._now >= checkpoint.session.kept_until:
                return None
            checkpoint = Checkpoint(checkpoint.session.without_runs(), {})
        session = checkpoint.session
        if stale is None:
            self._parts, self._unwritten = {}, ()
        else:
            self._outdated = [str(key) for key in stale.halted if str(key) not in checkpoint.runs]
            session.runs = [*(key for key in stale.runs if key not in session.runs), *session.runs]
            session.memos, session.states = stale.memos | session.memos, stale.states | session.states
            session.started_at = min(stale.started_at, session.started_at)
        kept = {name: part for name, part in self._parts.items() if name not in self._outdated}
        self._parts = kept | checkpoint.runs
        self._unwritten = [name for name in (*self._unwritten, *checkpoint.runs) if name in self._parts]
        return session


def _lasting(session: Session) -> tuple[object, ...]:
    """What a checkpoint must keep. The resume's memo stands for added budget, which only a resume changes."""
    resumes = session.memos.get(RESUMED_MEMO)
    return (
        session.customer_id,
        session.customers,
        session.erased_at,
        session.halted,
        resumes,
        session.kept_until,
    )


def read_head(stored: bytes) -> Session | None:
    try:
        session = _unpack_session(stored)
    except (msgspec.DecodeError, UnicodeError):
        _report_unreadable("session")
        return None
    if session.format > FORMAT:
        raise StoreUnavailableError("A later release of RunGuard wrote this session: upgrade this server.")
    return session


def read_checkpoint(mark: Mark) -> Checkpoint | None:
    try:
        stored = base64.b64decode(mark.value.partition(":")[2])
        return _unpack_checkpoint(stored) if stored else None
    except (msgspec.DecodeError, UnicodeError, binascii.Error):
        _report_unreadable("checkpoint")
        return None


def _report_unreadable(what: str) -> None:
    log.error("The stored state of a %s is unreadable, so it starts afresh.", what)
    metrics.UNREADABLE_STATE.inc()
