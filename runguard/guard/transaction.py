"""One attempt to decide a request on what has been read. Nothing is stored until the guard commits it."""

from collections.abc import Sequence
from decimal import Decimal

from runguard.checks.budget import WARN_AT
from runguard.common.bodies.lenient_json import encode_json
from runguard.common.money import ZERO
from runguard.engine.decide import decide
from runguard.engine.session import SESSION_IDLE_SECONDS, Run, current_run, run_key
from runguard.engine.timeline import timeline_entry
from runguard.engine.verdicts import Outcome
from runguard.guard.counters import Cap, hold_name, periods_at, scope_of
from runguard.guard.history import History
from runguard.guard.history_rows import RunSummary, SpendRow
from runguard.guard.receipts import IDEMPOTENCY_SECONDS
from runguard.guard.request import Request
from runguard.guard.stored_session import StoredSession
from runguard.state.base import LOG_ENTRIES, Addition, Balance, Change, Hold, counter_name
from runguard.wire import CapBalance, Decision, Spend, Step, Trip, Usage

CHARGE_ID_SECONDS = 2 * 3600
_PICODOLLAR = Decimal("1e-12")


def charge_id_of(request: Request, key: str) -> str:
    """Under which the request's usage counts once, however often and wherever it is reported."""
    if (usage := request.step.usage) is None:
        return ""
    if usage.hold_id is not None:
        return hold_name(key, usage.hold_id)
    return request.id if request.claim is None else ":".join(request.claim)


class Transaction:
    def __init__(
        self,
        request: Request,
        key: str,
        stored: StoredSession,
        caps: Sequence[Cap],
        balances: Sequence[Balance],
        is_charged: bool,
        now: float,
    ) -> None:
        """`balances` has the session's, and then one for each cap."""
        self.outcomes: list[Outcome] = []
        self._request = request
        self._key = key
        self._stored = stored
        self._caps = caps
        self._balances = balances
        self._now = now
        own = Balance() if request.is_detached else balances[0]
        shared = [
            CapBalance(cap.setting, cap.usd, b.usd, b.held_usd)
            for cap, b in zip(caps, balances[1:], strict=True)
        ]
        self._spend = Spend(own.usd, own.held_usd, own.tokens, shared, is_charged)
        self._usage: Usage | None = None  # priced
        self._hold: Decimal | None = None
        self._budget: Decision | None = None  # the latest decision that the budget check had a part in

    def decide(self) -> Decision:
        """Decide the request's steps in order, until one is refused."""
        request, session, now = self._request, self._stored.session, self._now
        session.customer_id = session.customer_id or request.customer_id
        tracker = request.tracker
        decisions = []
        for step in (request.step,) if tracker is None else tracker.steps(request.step, session.memos, now):
            decisions.append(self._decide_step(step))
            if step.judged and not decisions[-1].allowed:
                break
        if request.step.is_action and decisions:
            self._note_action(decisions[-1])
        return decisions[-1] if tracker is None else tracker.answer(decisions, session.memos, now)

    @property
    def has_tripped_budget(self) -> bool:
        return self._budget is not None and self._budget.checks["budget"] in ("tripped", "shadow")

    def at_most(self, is_fresh: bool) -> list[Decimal | None]:
        """For each balance, the most that may be spent and held for the decision to stand.

        Balances from the cache are good only below the first warning. Fresh ones are good while an action has room.
        """
        if (decision := self._budget) is None or decision.budget is None:
            return []
        request, needed = self._request, (self._usage.due_usd if self._usage else ZERO) + (self._hold or ZERO)
        own = self._balances[0]
        if not is_fresh:
            own_most = min(
                Decimal(decision.budget["max_usd"]) * WARN_AT - needed - _PICODOLLAR, own.usd + own.held_usd
            )
            shared = (cap.usd * WARN_AT - needed - _PICODOLLAR for cap in self._caps)
            return [None if request.is_detached else own_most, *shared]
        budget, step = request.policy.budget, request.step
        is_granted = decision.allowed and decision.checks["budget"] in ("passed", "warned")
        if not (is_granted and step.is_action and budget.mode == "enforce"):
            return []
        most: list[Decimal | None] = [None]  # the session's version stands for its own balance
        for cap, balance in zip(self._caps, self._balances[1:], strict=True):
            # A cap that is exactly spent refuses too.
            margin = ZERO if self._hold or balance.held_usd else _PICODOLLAR
            most.append(budget.ceiling_for_holds(cap.usd, step) - needed - margin)
        return most

    def change(self, is_retry: bool) -> Change:
        """`is_retry`: an earlier attempt had no answer, and may have taken the request's hold."""
        request, key, now, usage = self._request, self._key, self._now, self._usage
        app_uid, customer_id = request.app.uid, self._stored.session.customer_id
        shared_scopes = (app_uid,) if customer_id is None else (app_uid, scope_of(app_uid, customer_id))
        due, tokens = (usage.due_usd, usage.input_tokens + usage.output_tokens) if usage else (ZERO, 0)
        additions, releases = [], []
        change = Change(now)
        if not request.is_detached and (self._spend.usd or self._spend.tokens or due):
            # Also with nothing to add, since the counter must live as long as the session.
            additions.append(Addition.of(counter_name(key), due, tokens, now + SESSION_IDLE_SECONDS))
        if due:
            for scope in shared_scopes:
                additions += [
                    Addition.of(each.counter(scope), due, 0, each.expires) for each in periods_at(now)
                ]
        if usage is not None and (reported := request.step.usage) is not None:
            if not self._spend.is_repeat:
                is_by_key = reported.hold_id is None and request.claim is not None
                change.charge_id = charge_id_of(request, key)
                change.charge_expires = now + (IDEMPOTENCY_SECONDS if is_by_key else CHARGE_ID_SECONDS)
            if reported.hold_id is not None:
                releases.append(hold_name(key, reported.hold_id))
        if self._hold is not None:
            scopes = shared_scopes if request.is_detached else (key, *shared_scopes)
            expires = now + request.policy.budget.hold_seconds
            change.holds = [Hold.of(hold_name(key, request.id), self._hold, scopes, expires)]
        elif is_retry and request.step.reserve_usd is not None:
            releases.append(hold_name(key, request.id))
            change.dropped = request.receipt_keys  # or a repeat would be told that it has the hold
        change.additions, change.releases = additions, releases
        return change

    def timeline(self) -> list[bytes]:
        previews = self._request.policy.general.store_previews
        return [
            timeline_entry(outcome, previews)
            for outcome in self.outcomes[-LOG_ENTRIES:]
            if outcome.events
            or not outcome.turn.step.is_instalment  # a stream's whole cost is shown at its end
        ]

    def history(self) -> History:
        """Without the trips' timeline."""
        request, usage = self._request, self._usage
        app_uid, customer_id = request.app.uid, self._stored.session.customer_id
        history = History(self._now)
        if usage is not None and (usage.due_usd or usage.input_tokens or usage.output_tokens):
            names = app_uid, periods_at(self._now)[0].began, usage.model or "", customer_id or ""
            amounts = usage.due_usd, usage.input_tokens, usage.output_tokens
            history.spend.append(SpendRow(*names, usage.price_is_fallback, *amounts))
        if not request.is_detached:
            for run in self._stored.runs.values():
                history.runs.append(summary_of(app_uid, request.session_id, customer_id, run))
        for outcome in self.outcomes:
            for event in (*outcome.events, outcome.escalated):
                if event is not None:
                    history.trips.append(encode_json(Trip(app_uid, request.session_id, event)))
        return history

    def _decide_step(self, step: Step) -> Decision:
        request, stored, key = self._request, self._stored, run_key(step.run_id)
        epoch = self._key if request.is_detached else request.id
        run = current_run(stored.run(key), step.run_id, epoch, self._now)
        stored.use(key, run)
        outcome = decide(
            step, stored.session, run, request.policy, self._now, request.id, self._spend, request.is_stopped
        )
        self.outcomes.append(outcome)
        self._usage = outcome.turn.step.usage or self._usage
        if (decision := outcome.decision).budget is not None and not outcome.is_recap:
            self._budget = decision
            self._hold = None if decision.hold_usd is None else Decimal(decision.hold_usd)
        return decision

    def _note_action(self, decision: Decision) -> None:
        """For resuming: an allowed action uses up a pardon, and a refused one may have had a limit of its own."""
        request = self._request
        for run in self._stored.runs.values():
            if decision.allowed:
                run.is_pardoned &= request.step.is_instalment
            elif (max_calls := request.policy.budget.max_calls) < request.app.policy.budget.max_calls:
                run.own_max_calls = max_calls


def summary_of(app_uid: str, session_id: str, customer_id: str | None, run: Run) -> RunSummary:
    return RunSummary(
        *(app_uid, session_id, run.epoch, run.id, run.started_at, run.last_at, run.calls_made, run.cost_usd),
        *(customer_id, run.model, run.flow, run.last_tool),
        run.halt.reason if run.halt else None,
        bool(run.episodes),
        run.peaks,
    )
