"""One attempt to decide a request on what has been read. Nothing is stored until the guard commits it."""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import replace

from runguard.accounts.cap_cache import CustomerCaps
from runguard.checks.budget import WARN_AT
from runguard.common.bodies.lenient_json import encode_json
from runguard.common.money import ZERO
from runguard.engine.customers import serve, serve_in, served_in, tag_of
from runguard.engine.decide import decide
from runguard.engine.halts import Rules, lift_eased_halt, note_grounds
from runguard.engine.session import HALTED_KEPT_SECONDS, Run, Session, current_run, run_key
from runguard.engine.timeline import count_step, timeline_entry
from runguard.engine.verdicts import Outcome
from runguard.guard.answers import Sightings
from runguard.guard.counters import (
    Cap,
    day_and_hour,
    hold_name,
    ledger_scopes,
    rules_of,
    spreads_of,
)
from runguard.guard.history import History
from runguard.guard.history_rows import RunSummary, SpendRow
from runguard.guard.receipts import IDEMPOTENCY_SECONDS
from runguard.guard.request import Request
from runguard.guard.stored_session import StoredSession
from runguard.guard.tasks import TaskView
from runguard.state.base import (
    LOG_ENTRIES,
    NOTED_HOLD_GRACE_SECONDS,
    Addition,
    Balance,
    Change,
    Hold,
    Values,
    counter_name,
)
from runguard.wire import CapBalance, Decision, Spend, Step, Trip, Usage

CHARGE_ID_SECONDS = 2 * 3600
_ESTIMATE_ID_SECONDS = 31 * 86_400  # a background response may be retrieved this much later
_PICODOLLAR = Decimal("1e-12")


def settled_hold(request: Request, key: str) -> str:
    """The ledger's name of the hold that the request releases, if any."""
    usage = request.step.usage
    return request.settles or (
        "" if usage is None or usage.hold_id is None else hold_name(key, usage.hold_id)
    )


def charge_id_of(request: Request, key: str) -> str:
    """Under which the request's usage counts once, however often and wherever it is reported."""
    if request.step.usage is None:
        return ""
    return settled_hold(request, key) or (request.id if request.claim is None else ":".join(request.claim))


class Transaction:
    def __init__(
        self,
        request: Request,
        key: str,
        stored: StoredSession,
        caps: Sequence[Cap],
        values: Values,
        now: float,
        customer_caps: CustomerCaps,
        tasks: TaskView | None = None,
    ) -> None:
        """The balances are the session's, and then one for each cap. The last marks are those of its answer."""
        self.outcomes: list[Outcome] = []
        self._request = request
        self._key = key
        self._stored = stored
        self._caps = caps
        self._balances = balances = values.balances
        self._now = now
        self._customer_id = request.customer_id or stored.session.customer_id
        self._customer_caps = customer_caps
        self._tasks = tasks
        if tasks is not None:
            tasks.begin(self._customer_id, now)
        app = request.app
        self._shared_scopes = [
            *ledger_scopes(app.account_id, app.uid, request.key_id, self._customer_id).values()
        ]
        self._scopes = self._shared_scopes if request.is_detached else [key, *self._shared_scopes]
        own = Balance() if request.is_detached else balances[0]
        shared = [
            CapBalance(cap.setting, cap.usd, b.usd, b.held_usd, cap.key_id)
            for cap, b in zip(caps, balances[1:], strict=True)
        ]
        self._spend = Spend(own.usd, own.held_usd, own.tokens, shared, values.is_charged)
        self._was_kept = bool(stored.session.kept_until)
        self._step = request.step
        self._usage: Usage | None = None  # priced
        self._hold: Decimal | None = None
        self._budget: Decision | None = None  # the latest decision that the budget check had a part in
        self._sightings = Sightings(request, values.marks, self._scopes)
        self._counted = self._sightings.counted
        if self._counted and request.step.usage is not None and not values.is_charged:
            usage = self._sightings.still_to_count(request.step.usage, key, caps, self._spend, now)
            self._step = replace(self._step, usage=usage)

    def decide(self) -> Decision:
        """Decide the request's steps in order, until one is refused."""
        request, session, now = self._request, self._stored.session, self._now
        latest_customer = session.customer_id
        serve(session, self._customer_id)
        session.key_id = request.key_id or session.key_id
        tracker = request.tracker
        decisions = []
        for step in (self._step,) if tracker is None else tracker.steps(self._step, session.memos, now):
            decisions.append(self._decide_step(step))
            if step.judged and not decisions[-1].allowed:
                break
        if request.is_settlement:  # it belongs to an earlier request
            session.customer_id = latest_customer or self._customer_id
        if request.step.is_action and decisions:
            self._note_action(decisions[-1])
        if decisions and not request.is_detached:
            self._keep_or_release(decisions[-1])
        return decisions[-1] if tracker is None else tracker.answer(decisions, session.memos, now)

    @property
    def customer_tag(self) -> str:
        return tag_of(self._customer_id)

    @property
    def has_tripped_budget(self) -> bool:
        return self._budget is not None and self._budget.checks["budget"] in ("tripped", "shadow")

    def at_most(self, is_fresh: bool) -> list[Decimal | None]:
        """For each balance, the most that may be spent and held for the decision to stand.

        Balances from the cache are good only below the first warning. Fresh ones are good while an action has room.
        """
        if (decision := self._budget) is None or decision.budget is None:
            return []
        request, step = self._request, self._request.step
        must_fit = (self._hold or ZERO) if request.policy.budget.strict or not self._hold else step.least_usd
        needed = (self._usage.due_usd if self._usage else ZERO) + must_fit
        own = self._balances[0]
        if not is_fresh:
            own_most = min(
                Decimal(decision.budget["max_usd"]) * WARN_AT - needed - _PICODOLLAR, own.usd + own.held_usd
            )
            shared = (cap.usd * WARN_AT - needed - _PICODOLLAR for cap in self._caps)
            return [None if request.is_detached else own_most, *shared]
        is_granted = decision.allowed and decision.checks["budget"] in ("passed", "warned")
        if not (is_granted and step.is_action and request.policy.budget.mode == "enforce"):
            return []
        most: list[Decimal | None] = [None]  # the session's version stands for its own balance
        for cap, balance in zip(self._caps, self._balances[1:], strict=True):
            # Holds stand only in the way of another hold. A cap that is exactly spent refuses too.
            if self._hold:
                most.append(cap.usd - needed - (ZERO if must_fit else _PICODOLLAR))
            else:
                most.append(cap.usd - needed + balance.held_usd - _PICODOLLAR)
        return most

    def change(self, is_retry: bool) -> Change:
        """`is_retry`: an earlier attempt had no answer, and may have taken the request's hold."""
        request, key, now, usage = self._request, self._key, self._now, self._usage
        due, tokens = (usage.due_usd, usage.input_tokens + usage.output_tokens) if usage else (ZERO, 0)
        additions, releases = [], []
        change, session = Change(now), self._stored.session
        if not request.is_detached and (self._spend.usd or self._spend.tokens or due):
            # Also with nothing to add, since the counter must live as long as the session.
            additions.append(Addition.of(counter_name(key), due, tokens, session.spend_expires(now)))
        if self._was_kept and not session.kept_until:
            change.expiries = {counter_name(key): session.spend_expires(now)}
        if usage is not None:
            shares = {scope: self._due_in(scope, usage) for scope in self._shared_scopes}
            change.spreads = spreads_of(shares, request.lapsed_at or now)
            if not self._spend.is_repeat:
                change.charge_id, change.charge_expires = charge_id_of(request, key), now + self._id_seconds()
                change.marks = self._sightings.marks_after(now)
            if settled := settled_hold(request, key):
                releases.append(settled)
        if hold := self._new_hold():
            change.holds = [hold]
        elif is_retry and request.step.reserve_usd is not None:
            releases.append(hold_name(key, request.id))
            change.dropped = request.receipt_keys  # or a repeat would be told that it has the hold
        change.additions, change.releases = additions, releases
        return change

    def _due_in(self, scope: str, usage: Usage) -> Decimal:
        return -usage.prepaid_usd if scope in self._counted else usage.due_usd

    def _id_seconds(self) -> float:
        request = self._request
        if request.lapsed_at is not None:
            return _ESTIMATE_ID_SECONDS
        is_by_key = request.claim is not None and not settled_hold(request, self._key)
        return IDEMPOTENCY_SECONDS if is_by_key else CHARGE_ID_SECONDS

    def _new_hold(self) -> Hold | None:
        request = self._request
        usd, seconds = request.renewal or (self._hold, request.policy.budget.hold_seconds)
        if usd is None:
            return None
        run_id = self.outcomes[-1].turn.step.run_id
        note = request.hold_note(request, run_id, self._customer_id) if request.hold_note else ""
        expires = (request.decided_at or self._now) + seconds + (NOTED_HOLD_GRACE_SECONDS if note else 0)
        return Hold.of(hold_name(self._key, request.id), usd, self._scopes, expires, note)

    def timeline(self) -> list[bytes]:
        previews = self._request.policy.general.store_previews
        customer = self.customer_tag if self._stored.session.customers else ""
        return [
            timeline_entry(outcome, previews, customer)
            for outcome in self.outcomes[-LOG_ENTRIES:]
            if outcome.step_number
        ]

    def history(self) -> History:
        """Without the trips' timeline."""
        request, usage = self._request, self._usage
        app_uid, customer_id = request.app.uid, self._customer_id
        history = History(self._now)
        if usage is not None:
            tokens = (0, 0) if app_uid in self._counted else (usage.input_tokens, usage.output_tokens)
            if (due := self._due_in(app_uid, usage)) or any(tokens):
                day, hour = day_and_hour(request.lapsed_at or self._now)
                names = app_uid, day, usage.model or "", customer_id or ""
                history.spend.append(
                    SpendRow(*names, usage.price_is_fallback, due, *tokens, request.key_id, hour)
                )
        if not request.is_detached:
            for run in self._stored.runs.values():
                history.runs.append(summary_of(app_uid, request.session_id, self._stored.session, run))
        for outcome in self.outcomes:
            for event in (*outcome.events, outcome.escalated):
                if event is not None:
                    history.trips.append(encode_json(Trip(app_uid, request.session_id, event)))
        return history

    def _decide_step(self, step: Step) -> Decision:
        request, stored, key = self._request, self._stored, run_key(step.run_id)
        epoch = self._key if request.is_detached else request.id
        run = current_run(earlier := stored.run(key), step.run_id, epoch, self._now)
        stored.use(key, run)
        request.begins_run = earlier is None
        if run.halt is not None:
            lift_eased_halt(run, self._rules(run))
        serve_in(run, stored.session, is_new=run is not earlier)
        was_halted = run.halt is not None
        outcome = decide(
            step,
            stored.session,
            run,
            request.policy,
            self._now,
            request.id,
            self._spend,
            request.is_stopped,
            self._tasks,
        )
        if run.halt is not None and not was_halted:
            note_grounds(run.halt, outcome.decision.evidence or {}, self._rules(run))
            run.halted_for = self.customer_tag if stored.session.customers else ""
        count_step(outcome, stored.session, run)
        self.outcomes.append(outcome)
        self._usage = outcome.turn.step.usage or self._usage
        if (decision := outcome.decision).budget is not None and not outcome.is_recap:
            self._budget = decision
            self._hold = None if decision.hold_usd is None else Decimal(decision.hold_usd)
        return decision

    def _keep_or_release(self, decision: Decision) -> None:
        """A session that waits for an operator keeps its spend, until an action of its is allowed again."""
        request, session, step = self._request, self._stored.session, self._request.step
        if decision.allowed:
            if session.kept_until and step.is_action and not (step.is_instalment or request.is_stopped):
                session.kept_until = 0
        elif not session.kept_until and (self._spend.usd or self._spend.tokens):
            halts = (run.halt for run in self._stored.runs.values())
            if request.is_stopped or any(halt and halt.until is None for halt in halts):
                session.kept_until = self._now + HALTED_KEPT_SECONDS

    def _rules(self, run: Run) -> Rules:
        return rules_of(self._request.app, self._customer_caps, run.customer_id)

    def _note_action(self, decision: Decision) -> None:
        """For resuming: an allowed action uses up a pardon, and a refused one may have had a limit of its own."""
        request = self._request
        for run in self._stored.runs.values():
            if decision.allowed:
                run.is_pardoned &= request.step.is_instalment
            elif (max_calls := request.policy.budget.max_calls) < request.app.policy.budget.max_calls:
                run.own_max_calls = max_calls


def summary_of(app_uid: str, session_id: str, session: Session, run: Run) -> RunSummary:
    customer_id = run.customer_id or (None if session.customers else session.customer_id)
    return RunSummary(
        *(app_uid, session_id, run.epoch, run.id, run.started_at, run.last_at, run.calls_made, run.cost_usd),
        *(customer_id, run.model, run.flow, run.last_tool),
        run.halt.reason if run.halt else None,
        bool(run.episodes),
        run.peaks,
        served_in(run, session),
        run.is_observed,
    )
