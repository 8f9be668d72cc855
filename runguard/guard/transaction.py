"""One attempt to run steps on a snapshot of a session. Nothing is stored until the guard commits it."""

import logging
from collections.abc import Sequence
from decimal import Decimal

import msgspec

from runguard.engine.decide import decide
from runguard.engine.resume import resume
from runguard.engine.session import (
    CLOCKS_DIFFER_SECONDS,
    FORMAT,
    RUNS_KEPT,
    SESSION_IDLE_SECONDS,
    Run,
    Session,
    current_run,
    run_key,
)
from runguard.engine.timeline import timeline_entry
from runguard.engine.verdicts import Outcome
from runguard.guard.request import Request
from runguard.infra import metrics
from runguard.lib.lenient_json import encode_json
from runguard.lib.times import utc_day
from runguard.policy import Policy
from runguard.store.run_summary import RunSummary
from runguard.store.spend_rows import SpendRow
from runguard.store.state.base import TIMELINE_ENTRIES, Change, Snapshot, StoreUnavailableError, scoped_key
from runguard.wire import AppSpend, Decision, Step, Trip

log = logging.getLogger(__name__)

_pack = msgspec.msgpack.Encoder().encode
_unpack_session = msgspec.msgpack.Decoder(Session).decode
_unpack_run = msgspec.msgpack.Decoder(Run).decode


class Transaction:
    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        now: float,
        step_id: str,
        epoch: str | None = None,
    ) -> None:
        self.policy = policy
        self.now = now
        self.outcomes: list[Outcome] = []
        self._snapshot = snapshot
        self._step_id = step_id
        self._epoch = epoch or step_id
        self._runs: dict[int, Run] = {}
        stored = read_session(snapshot, now)
        self._is_fresh = stored is None
        self._session = stored or Session(started_at=now, last_at=now)
        if self._session.started_at > now + CLOCKS_DIFFER_SECONDS:
            self._session.started_at = now

    @property
    def session(self) -> Session:
        return self._session

    @property
    def customer_id(self) -> str | None:
        return self._session.customer_id

    @property
    def started_at(self) -> float:
        return self._session.started_at

    def steps_of(self, request: Request) -> Sequence[Step]:
        if request.tracker is None:
            return (request.step,)
        return request.tracker.steps(request.step, self._session.memos, self.now)

    def lacks(self, run: int) -> bool:
        """Whether the session has this run and the snapshot does not."""
        return run not in self._snapshot.runs and run in self._session.runs

    def answer(self, request: Request, steps: Sequence[Step]) -> Decision:
        """Decide the steps in order, until one is refused."""
        self._session.customer_id = self.customer_id or request.customer_id
        decisions = []
        for step in steps:
            decisions.append(
                self.decide(step, request.posted.spend if request.posted else None, request.is_stopped)
            )
            if step.judged and not decisions[-1].allowed:
                break
        if request.step.is_action and decisions:
            self._note_action(request, decisions[-1])
        if request.tracker is None:
            return decisions[-1]
        return request.tracker.answer(decisions, self._session.memos, self.now)

    def _note_action(self, request: Request, decision: Decision) -> None:
        """For resuming: an allowed action uses up a pardon, and a refused one may have had a limit of its own."""
        for run in self._runs.values():
            if decision.allowed:
                run.is_pardoned &= request.step.is_instalment
            elif (max_calls := request.policy.budget.max_calls) < request.app.policy.budget.max_calls:
                run.own_max_calls = max_calls

    def decide(self, step: Step, app_spend: AppSpend | None = None, is_stopped: bool = False) -> Decision:
        key = run_key(step.run_id)
        order = self._session.runs
        run = self._runs.get(key)
        if run is None and key in order:
            run = read_run(self._snapshot.runs[key])
        if not order or order[-1] != key:
            self._session.runs = [*(other for other in order if other != key), key]
        run = self._runs[key] = current_run(run, step.run_id, self._epoch, self.now)
        outcome = decide(
            step, self._session, run, self.policy, self.now, self._step_id, app_spend, is_stopped
        )
        self.outcomes.append(outcome)
        return outcome.decision

    def entries(self) -> list[bytes]:
        previews = self.policy.general.store_previews
        return [
            timeline_entry(outcome, previews)
            for outcome in self.outcomes[-TIMELINE_ENTRIES:]
            if outcome.events
            or not outcome.turn.step.is_instalment  # a stream's whole cost is shown at its end
        ]

    def events(self, request: Request) -> list[bytes]:
        return [
            encode_json(Trip(request.app.uid, request.session_id, event))
            for outcome in self.outcomes
            for event in (*outcome.events, outcome.escalated)
            if event is not None
        ]

    def spend(self, request: Request) -> list[SpendRow]:
        posted, customer_id = request.posted, self.customer_id
        return [
            SpendRow(
                request.app.uid,
                utc_day(self.now),
                usage.model or "",
                customer_id or "",
                usage.price_is_fallback,
                usage.due_usd,
                usage.input_tokens,
                usage.output_tokens,
                is_in_app_ledger=posted is not None,
                is_in_customer_ledger=posted is not None and posted.customer_id == customer_id,
            )
            for outcome in self.outcomes
            if (usage := outcome.turn.step.usage)
            and (usage.due_usd or usage.input_tokens or usage.output_tokens)
        ]

    @property
    def run_keys(self) -> Sequence[int]:
        return self._session.runs

    def resume(self, add_usd: Decimal) -> bool:
        """The snapshot must hold all of the session's runs. False if there is no such session."""
        stored = {key: read_run(self._snapshot.runs[key]) for key in self._session.runs}
        self._runs = {key: run for key, run in stored.items() if run is not None}
        resume(self._session, self._runs.values(), self.policy, add_usd, self.now)
        return not self._is_fresh

    def change(self, request: Request, decision: Decision | None = None) -> Change:
        session = self._session
        dropped = session.runs[:-RUNS_KEPT]
        del session.runs[:-RUNS_KEPT]
        runs = {key: _pack(run) for key, run in self._runs.items() if key not in dropped}
        return Change(
            self._snapshot.version,
            request.id.encode(),
            _pack(session),
            runs,
            dropped,
            self.entries(),
            self.events(request),
            self._is_fresh,
            request.claim,
            b"" if request.claim is None else _receipt(request, decision),
            self.spend(request),
            [
                summary_of(request.app.uid, request.session_id, session.customer_id, run)
                for run in self._runs.values()
            ],
        )


class _Owned(msgspec.Struct):
    session_key: str


def _receipt(request: Request, decision: Decision | None) -> bytes:
    """The decision, with one more field by which an erasure finds it."""
    key = scoped_key(request.app.uid, request.session_id)
    return b'%b,"session_key":"%b"}' % (encode_json(decision)[:-1], key.encode())


def session_of_receipt(receipt: bytes) -> str | None:
    try:
        return msgspec.json.decode(receipt, type=_Owned).session_key
    except (msgspec.DecodeError, UnicodeError):
        return None


def summary_of(app_uid: str, session_id: str, customer_id: str | None, run: Run) -> RunSummary:
    return RunSummary(
        *(app_uid, session_id, run.epoch, run.id, run.started_at, run.last_at, run.calls_made, run.cost_usd),
        *(customer_id, run.model, run.flow, run.last_tool),
        run.halt.reason if run.halt else None,
        bool(run.episodes),
        run.peaks,
    )


def read_session(snapshot: Snapshot, now: float) -> Session | None:
    """None for a session that is new, forgotten or unreadable."""
    if snapshot.head is None:
        return None
    try:
        session = _unpack_session(snapshot.head)
    except (msgspec.DecodeError, UnicodeError):
        _report_unreadable("session")
        return None
    if session.format > FORMAT:
        raise StoreUnavailableError("A later release of RunGuard wrote this session: upgrade this server.")
    return session if now - session.last_at < SESSION_IDLE_SECONDS else None


def read_run(stored: bytes | None) -> Run | None:
    try:
        return None if stored is None else _unpack_run(stored)
    except (msgspec.DecodeError, UnicodeError):
        _report_unreadable("run")
        return None


def _report_unreadable(what: str) -> None:
    log.error("The stored state of a %s is unreadable, so it starts afresh.", what)
    metrics.UNREADABLE_STATE.inc()
