"""One attempt to judge a portion of spans on what has been read. Nothing is stored until it is committed."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runguard.common.bodies.lenient_json import encode_json
from runguard.common.ids import new_id
from runguard.engine.customers import serve, serve_in, tag_of
from runguard.engine.decide import decide
from runguard.engine.session import CLOCKS_DIFFER_SECONDS, OBSERVED_MEMO, Run, Session
from runguard.engine.timeline import count_step, timeline_entry
from runguard.engine.verdicts import Outcome
from runguard.guard.answers import Sightings, answer_keys
from runguard.guard.counters import ledger_scopes
from runguard.guard.history import History
from runguard.guard.history_rows import LateNames
from runguard.guard.request import Request
from runguard.guard.tasks import ObservedTasks
from runguard.guard.transaction import summary_of
from runguard.observing.charges import Charges
from runguard.observing.reading import OpenSession, OpenTrace, Reading
from runguard.state.base import Mark, pack
from runguard.wire import Decision, Spend, Step, Trip, Usage

_OLDEST_SECONDS = 86_400

_unpack_states = msgspec.msgpack.Decoder(dict[str, bytes]).decode


class Tripped(NamedTuple):
    session: OpenSession
    history: History  # with the part of its timeline that is not stored yet


class Judging:
    def __init__(self, reading: Reading, tasks: ObservedTasks) -> None:
        self.history = History(reading.now)
        self.charges = Charges(reading.balances, reading.now)
        self.marks: dict[str, Mark] = {}  # of answers
        self.changed: list[OpenTrace] = []
        self.tripped: list[Tripped] = []
        self.decided: list[tuple[Decision, Step]] = []
        self._reading, self._tasks = reading, tasks
        self._app, self._now = reading.app, reading.now

    def judge(self) -> None:
        self._tasks.begin(None, self._now)
        for trace in self._reading.traces:
            self._follow(trace)
        self.history.spend = self.charges.rows

    def _follow(self, trace: OpenTrace) -> None:
        excerpt, record, session = trace.excerpt, trace.record, trace.session
        before = pack(record.trace)
        steps = record.trace.add(excerpt.spans)
        earlier = trace.earlier_run
        is_named = trace.former is not None or (earlier and earlier.customer_id != trace.customer_id)
        confirms_customer = excerpt.customer_id is not None and not record.names_customer
        if not (steps or is_named or confirms_customer or pack(record.trace) != before):
            return
        self.changed.append(trace)
        if not (steps or earlier):
            record.session_id = session.id
            return
        if steps and record.clock_offset is None:
            behind = self._now - max(at for at, _ in steps)
            record.clock_offset = 0 if 0 <= behind <= CLOCKS_DIFFER_SECONDS else behind
        times = [self._on_our_clock(at + (record.clock_offset or 0)) for at, _ in steps]
        run = earlier or Run(excerpt.trace_id, f"{new_id()}:{trace.run_key}", times[0], times[0])
        if is_named:
            self._take_names(trace, run)
        if excerpt.customer_id is not None:
            record.provisional, record.names_customer = [], True
        run.flow = run.flow or excerpt.flow
        head = session.stored.session
        serve(head, trace.customer_id)
        serve_in(run, head, is_new=earlier is None or trace.former is not None)
        session.stored.use(trace.run_key, run)
        record.customer = tag_of(trace.customer_id)
        self._tasks.turn_to(session.key, trace.customer_id)
        step_id = ""
        with _observed_states(head):
            for at, (_, step) in zip(times, steps, strict=True):
                # A replay finds a call's results in the next step with its id.
                step_id = step_id if step_id and step.results and not step.is_action else new_id()
                self._note(trace, self._decide(trace, run, replace(step, is_observed=True), at, step_id))
        run.started_at = min([run.started_at, *times])
        run.last_at = head.last_at = self._now
        head.key_id = head.key_id or self._reading.key_id
        self.history.runs.append(summary_of(self._app.uid, session.id, head, run))

    def _on_our_clock(self, at: float) -> float:
        return min(max(at, self._now - _OLDEST_SECONDS), self._now)

    def _take_names(self, trace: OpenTrace, run: Run) -> None:
        """A parent, which arrives last, has named the conversation or the customer."""
        record, session = trace.record, trace.session
        names = trace.excerpt.trace_id, record.session_id, session.id, trace.customer_id
        self.history.late_names.append(LateNames(self._app.uid, run.epoch, *names))
        if (former := trace.former) is not None:
            record.session_id = session.id
            session.log += _tagged(former.log, trace)
            self.charges.add(session.key, record.usd, record.tokens)
        if trace.customer_id is not None:
            self.charges.hand_to(trace.customer_id, record.provisional)

    def _decide(self, trace: OpenTrace, run: Run, step: Step, at: float, step_id: str) -> Outcome:
        app, session = self._app, trace.session
        spend = self.charges.spend(session.key, trace.caps)
        if step.usage is not None:
            step = replace(step, usage=self._charge(trace, step, step.usage, spend))
        head = session.stored.session
        outcome = decide(step, head, run, app.policy, at, step_id, spend, tasks=self._tasks)
        count_step(outcome, head, run)
        return outcome

    def _charge(self, trace: OpenTrace, step: Step, usage: Usage, spend: Spend) -> Usage:
        """Charge every scope that has not paid for this answer. Returns the usage that the engine is to count."""
        app, key_id, session_key = self._app, self._reading.key_id, trace.session.key
        scopes = [session_key, *ledger_scopes(app.account_id, app.uid, key_id, trace.customer_id).values()]
        sightings = self._sight(Request(app, trace.session.id, step, app.policy), scopes)
        priced = app.policy.budget.price(usage, self._now)
        usd, tokens = priced.due_usd, priced.input_tokens + priced.output_tokens
        for scope in scopes:
            if scope not in sightings.counted:
                self.charges.add(scope, usd, tokens)
        if app.uid not in sightings.counted and (usd or tokens):
            row = self.charges.add_row(app.uid, key_id, trace.customer_id, priced)
            trace.record.usd += usd
            trace.record.tokens += tokens
            if not trace.record.names_customer:
                trace.record.note_provisional(row)
        return sightings.still_to_count(usage, session_key, trace.caps, spend, self._now)

    def _sight(self, request: Request, scopes: list[str]) -> Sightings:
        marks = [self.marks.get(key) or self._reading.marks.get(key) for key in answer_keys(request)]
        sightings = Sightings(request, marks, scopes)
        self.marks |= sightings.marks_after(self._now)
        return sightings

    def _note(self, trace: OpenTrace, outcome: Outcome) -> None:
        session, app = trace.session, self._app
        customers = session.stored.session.customers
        tag = tag_of(trace.customer_id) if customers else ""
        session.log.append(timeline_entry(outcome, app.policy.general.store_previews, tag))
        self.decided.append((outcome.decision, outcome.turn.step))
        if outcome.events:
            trips = [Trip(app.uid, session.id, replace(event, at=self._now)) for event in outcome.events]
            history = History(self._now, trips=[*map(encode_json, trips)], timeline=[*session.log])
            history.first_customer = next(iter(customers), "")
            self.tripped.append(Tripped(session, history))


def _tagged(log: list[bytes], trace: OpenTrace) -> list[bytes]:
    """A timeline for a session that may have other customers, where a line with no tag is its first one's."""
    if trace.customer_id is None:
        return log
    return [b'%b,"customer":"%b"}' % (line[:-1], tag_of(trace.customer_id).encode()) for line in log]


@contextlib.contextmanager
def _observed_states(session: Session) -> Iterator[None]:
    """Spans have their own states in a session, so that a circuit which they open refuses no other door."""
    others = session.states
    session.states = {}
    with contextlib.suppress(KeyError, msgspec.DecodeError, UnicodeError):
        session.states = _unpack_states(session.memos[OBSERVED_MEMO])
    if "budget" in others:  # it has what a resume has added
        session.states["budget"] = others["budget"]
    try:
        yield
    finally:
        session.states.pop("budget", None)
        session.memos[OBSERVED_MEMO], session.states = pack(session.states), others
