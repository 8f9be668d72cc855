"""SessionLocks a model request into steps for the engine. All the detection is the engine's."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from weakref import WeakKeyDictionary

from runguard.accounts.key_cache import App
from runguard.conversation import stored_responses
from runguard.conversation.cursors import Cursor, Cursors, Refusal, new_name
from runguard.conversation.request import ModelRequest
from runguard.conversation.rounds import Round
from runguard.guard.service import Guard
from runguard.guard.transaction import Transaction
from runguard.infra.settings import Settings
from runguard.lib.lenient_json import as_text
from runguard.lib.money import MAX_USD
from runguard.policy import Policy
from runguard.wire import ContextReport, Decision, Result, Step, digest

_ROUNDS_REPLAYED = 36  # beyond `max_repeats`; the spiral check remembers no more calls than this
_HINTS_KEPT = 16_384
_ADVISORY = frozenset({"context"})

_policies: WeakKeyDictionary[Policy, dict[tuple[bool, int | None, bool], Policy]] = WeakKeyDictionary()
_latest_runs: dict[int, str] = {}  # by session, so that the right run is loaded in the first round trip


def policy_for(app: App, settings: Settings, has_session: bool) -> Policy:
    """The app's policy under the operator's breaker settings. With no session, no session budget applies."""
    variants = _policies.setdefault(app.policy, {})
    key = (settings.enable_agent_breaker, settings.agent_breaker_threshold, has_session)
    if key not in variants:
        document = dict(app.policy.document)
        spiral = document["spiral"] = dict(document.get("spiral", {}))
        if settings.agent_breaker_threshold is not None:
            spiral.setdefault("max_repeats", settings.agent_breaker_threshold)
        if not settings.enable_agent_breaker and not spiral.get("required"):
            spiral["mode"] = "off"
        if not has_session:
            document["budget"] = document.get("budget", {}) | {"max_usd": MAX_USD, "max_tokens": None}
        variants[key] = Policy(document)
    return variants[key]


@dataclass(slots=True)
class Admission:
    """One request before the guard."""

    guard: Guard
    app: App
    policy: Policy
    request: ModelRequest
    session_id: str | None
    given_run: str | None
    cursor: Cursor | None = None  # known once it has been decided

    async def decide(
        self, reserve_usd: Decimal | None = None, review: Callable[[Decision], None] | None = None
    ) -> Decision:
        """`review` sees the decision before it is committed, and may raise to abandon it."""
        # The estimate comes first, because it refuses messages that are nested too deeply to compare.
        tokens = self.request.tokens

        def work(transaction: Transaction) -> Decision:
            decision = self._work(transaction, tokens, reserve_usd)
            if review:
                review(decision)
            return decision

        is_detached = self.session_id is None
        hint = digest(f"{self.app.uid}{self.session_id}")
        main_step = Step(self.given_run or _latest_runs.get(hint), call_count=0, reserve_usd=reserve_usd)
        decision = await self.guard.transact(
            self.app, self.stored_under(), main_step, work, self.policy, detached=is_detached
        )
        if self.cursor and not is_detached:
            if len(_latest_runs) >= _HINTS_KEPT:
                _latest_runs.clear()
            _latest_runs[hint] = self.cursor.run_id
        return decision

    def stored_under(self) -> str:
        """The session's id. A request with none gets a name that the rest of its run will get too."""
        if self.session_id is not None:
            return self.session_id
        transcript = self.request.transcript
        first = [found.mark for found in list(transcript.rounds())[-1:]]
        return f"history-{digest(f'{self.request.agent}:{transcript.task}:{first}'):016x}"

    def _work(self, transaction: Transaction, tokens: int, reserve_usd: Decimal | None) -> Decision:
        cursors = Cursors(transaction.memos)
        cursor, rounds = self._locate(cursors)
        self.cursor = cursor
        if (earlier := cursor.refusal) is not None:
            is_retry = earlier.request == self._digest(transaction.now)
            if is_retry and earlier.reason != "budget":  # money may have come free since
                return _repeat(earlier)
            if not is_retry and not cursor.marks and not rounds:
                cursor.name = new_name()  # the same words under a raised budget deserve a new run

        step = Step(
            cursor.run_id,
            call_count=sum(len(found.calls) for found in rounds),  # the engine may not be shown them all
            reserve_usd=reserve_usd,
            context=ContextReport(
                tokens + cursor.carried_tokens, f"{cursor.name}-{self.request.agent >> 48:x}"
            ),
            advisory=_ADVISORY,
        )
        decision = _judge(transaction, step, cursor, rounds) if rounds else transaction.decide(step)
        cursor.refusal = None
        if decision.reason and decision.message:
            request = self._digest(transaction.now)
            cursor.refusal = Refusal(
                request, decision.decision_id, decision.reason, decision.message, decision.event_id
            )
        cursors.save(transaction.memos, cursor)
        return decision

    def _locate(self, cursors: Cursors) -> tuple[Cursor, list[Round]]:
        request = self.request
        if self.session_id is None:
            return Cursor("history", self.given_run, request.agent), list(request.transcript.rounds())
        if stored_responses.is_chained(request):
            return stored_responses.locate(cursors, request, self.given_run)
        return cursors.locate(request.transcript, request.agent, self.given_run)

    def _digest(self, now: float) -> int:
        """Of all that a refusal rests on. An app's budget begins anew with the day."""
        return digest(f"{self.request.conversation_digest()}:{now // 86_400}:{as_text(self.policy.document)}")


def _judge(transaction: Transaction, step: Step, cursor: Cursor, rounds: list[Round]) -> Decision:
    """First the calls that the request carries, and then the request itself."""
    on_calls, step.results = _judge_rounds(transaction, cursor.run_id, rounds)
    if not on_calls.allowed:
        cursor.is_pending = True
        return on_calls
    decision = transaction.decide(step)
    decision.warnings[:0] = [notice for notice in on_calls.warnings if notice.check != "budget"]
    return decision


def _judge_rounds(
    transaction: Transaction, run_id: str, rounds: list[Round]
) -> tuple[Decision, list[Result]]:
    """Record the older rounds and judge the latest. Its results are returned, to be reported next."""
    latest, *older = rounds
    depth = _ROUNDS_REPLAYED + getattr(transaction.policy.settings.get("spiral"), "max_repeats", 0)
    results: list[Result] = []
    for found in reversed(older[:depth]):
        transaction.decide(Step(run_id, calls=found.proposed(), results=results, judged=False))
        results = found.reported()

    calls, outcome = latest.proposed(), latest.reported()
    checks = frozenset(transaction.policy.settings) - {"budget"}  # that one judges the model request
    judged = Step(run_id, calls=calls, results=results, only=checks)
    roll_back = transaction.checkpoint()
    if not _objects(decision := transaction.decide(judged)):
        return decision, outcome

    # These calls have been made, and their results are here. If the engine would allow them again now that
    # it knows those, as when a job has finished at the fourth look, they were no loop.
    roll_back()
    recorded = Step(run_id, calls=calls, results=results, judged=False)
    transaction.decide(recorded)
    is_excused = not _objects(transaction.decide(Step(run_id, calls=calls, results=outcome, only=checks)))
    roll_back()
    return transaction.decide(recorded if is_excused else judged), outcome


def _objects(decision: Decision) -> bool:
    return not decision.allowed or "shadow" in decision.checks.values()


def _repeat(refusal: Refusal) -> Decision:
    return Decision(
        False,
        refusal.decision_id,
        {refusal.reason: "tripped"},
        [],
        refusal.reason,
        refusal.message,
        refusal.message,
        event_id=refusal.event_id,
    )
