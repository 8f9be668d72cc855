"""Turns a model request into steps for the engine. All the detection is the engine's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from runguard.accounts.cap_cache import Caps
from runguard.accounts.key_cache import App
from runguard.common.bodies.lenient_json import as_text
from runguard.common.money import MAX_USD
from runguard.engine.refusals import STOPPED, user_message
from runguard.engine.resume import RESUMED_MEMO
from runguard.guard.request import Request, SideWriter, Tracker
from runguard.guard.service import Guard
from runguard.policy import Policy
from runguard.proxy.conversation import kept_warnings, own_replies, recaps, starts, stored_responses
from runguard.proxy.conversation.cursors import Cursor, Cursors, Refusal, new_name
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.conversation.rounds import WAIT_TOOL, Round
from runguard.proxy.formats.base import Answer, Json
from runguard.proxy.holds import Reservation
from runguard.proxy.links import Offers, writes_of
from runguard.proxy.recognition import ClaimedError, Recognition, open_in
from runguard.settings import Settings
from runguard.state.base import Write
from runguard.wire import ContextReport, Decision, Step, Usage, digest

_ROUNDS_REPLAYED = 36  # beyond `max_repeats`; the spiral check remembers no more calls than this
_MOST_POLLING_TOOLS = 255  # leaves room in a valid policy for the format's own wait tool
_ADVISORY = frozenset({"context"})

_policies: WeakKeyDictionary[Policy, dict[tuple[int | None, ...], Policy]] = WeakKeyDictionary()


class Customer(NamedTuple):
    """Whom a request is for."""

    id: str | None = None
    own_caps: Caps | None = None

    @property
    def caps_text(self) -> str:
        """Goes into a refusal's digest, so that the request is judged afresh once a cap is raised."""
        return "" if self.own_caps is None else f":{self.own_caps.daily_usd}:{self.own_caps.monthly_usd}"


def policy_for(app: App, settings: Settings, has_wait_tool: bool = False, is_free: bool = False) -> Policy:
    """The app's policy under the operator's breaker settings.

    A free upstream is held to no cap in dollars.
    """
    variants = _policies.setdefault(app.policy, {})
    key = (
        settings.enable_agent_breaker,
        settings.agent_breaker_threshold,
        has_wait_tool,
        is_free,
    )
    if key not in variants:
        document = dict(app.policy.document)
        spiral = document["spiral"] = dict(document.get("spiral", {}))
        if settings.agent_breaker_threshold is not None:
            spiral.setdefault("max_repeats", settings.agent_breaker_threshold)
        if not settings.enable_agent_breaker and not spiral.get("required"):
            spiral["mode"] = "off"
        if has_wait_tool:
            polling = getattr(app.policy.settings["spiral"], "polling_tools", [])
            spiral["polling_tools"] = [*polling[:_MOST_POLLING_TOOLS], WAIT_TOOL]
        if is_free:
            budget = document.get("budget", {})
            kept = {name: budget[name] for name in budget if not name.endswith("_usd") and name != "strict"}
            document["budget"] = kept | dict.fromkeys(("max_usd", "app_daily_usd"), MAX_USD)
        variants[key] = Policy(document)
    return variants[key]


@dataclass(slots=True)
class Admission(SideWriter):
    """One model request before the guard. It is the guard's Tracker for the session's conversations."""

    guard: Guard
    app: App
    policy: Policy
    request: ModelRequest
    session_id: str
    given_run: str | None
    customer: Customer
    is_free: bool = False
    flow: str | None = None
    recognition: Recognition | None = None  # if the request names no session
    key_id: str = ""
    sees_answer: bool = True
    cursor: Cursor = field(init=False)  # the conversation's place in its run
    is_repeat: bool = False  # it repeats a request that was refused
    # What the provider must get beside the client's messages.
    warnings: dict[int, str] = field(default_factory=dict)
    owed_results: list[Json] = field(default_factory=list)
    _cursors: Cursors = field(init=False)
    _admitted_at: float | None = None
    _reservation: Reservation | None = None
    _round_count: int = 0
    _resumes: int = 0
    _offers: Offers = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cursor = Cursor(new_name(), self.given_run, self.request.agent)  # until `steps` finds its place

    @property
    def headers(self) -> dict[str, str]:
        """For the response."""
        return {"x-runguard-session": self.session_id} if self.recognition else {}

    def is_stopped(self) -> bool:
        return self.guard.stops.covers(self.app.uid, self.session_id)

    def stopped(self) -> Decision:
        """The refusal for a request that was admitted before its stop."""
        return self.guard.refuse_as_stopped(new_name(), self.policy)

    async def decide(self, reservation: Reservation | None = None) -> tuple[Decision, Request]:
        """Returns the guard's request too, which names the hold and the customer."""
        self._reservation = reservation
        if (recognition := self.recognition) is None:
            return await self._decide()
        while True:
            try:
                decision, request = await self._decide()
            except ClaimedError:
                await recognition.find_next()
                self.session_id = recognition.session_id
            else:
                recognition.decided(decision.allowed, self._offers)
                return decision, request

    def side_writes(self) -> dict[str, Write]:
        return writes_of(self._offers)

    async def _decide(self) -> tuple[Decision, Request]:
        step = Step(
            self.given_run,
            context=ContextReport(self.request.tokens),
            advisory=_ADVISORY,
            asks_to_continue=True,
            model=self.request.model or None,
            flow=self.flow,
        )
        request = self.guard_request(step, self)
        request.is_session_new = self.recognition is not None and self.recognition.is_new
        if self._reservation is not None:
            self._reservation.add_to(request)
        decision = await self.guard.decide(request)
        self._admitted_at = request.admitted_at
        return decision, request

    def guard_request(self, step: Step, tracker: Tracker | None) -> Request:
        return Request(
            self.app,
            self.session_id,
            step,
            self.policy,
            tracker,
            customer_id=self.customer.id,
            key_id=self.key_id,
            is_free=self.is_free,
            admitted_at=self._admitted_at,
        )

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> list[Step]:
        """The tool rounds that have not been counted, turns that repeat, and then the model request.

        A retry of a refused request has no steps.
        """
        if self.recognition:
            self.recognition.check(memos)
        self._cursors, self._resumes = Cursors(memos), int(memos.get(RESUMED_MEMO, 0))
        cursor, rounds = self._locate()
        self.cursor = cursor
        # A request that has been resumed stays in its run, which has the pardon.
        if (earlier := cursor.refusal) and earlier.resumes == self._resumes and not self.is_stopped():
            is_retry = earlier.request == self._digest(now)
            if is_retry and earlier.reason not in ("budget", STOPPED):  # those may have been lifted since
                return []
            if not is_retry and not cursor.marks and not rounds:
                cursor.name = new_name()  # the same words under a raised budget deserve a new run

        steps = _round_steps(cursor.run_id, rounds, self.policy) if rounds else []
        agent = f"{cursor.name}-{self.request.agent >> 48:x}"
        step = replace(
            step,
            run_id=cursor.run_id,
            context=ContextReport(self.request.tokens + cursor.carried_tokens, agent),
        )
        if cursor.carried_tokens and self._reservation and not self.policy.budget.strict:
            reservation = self._reservation
            step.reserve_usd = reservation.worst_case + reservation.price_of_history(cursor.carried_tokens)
        if steps:
            step.results = steps[-1].own_results
            step.call_count = cursor.calls_before + cursor.calls_in_latest  # the oldest are not replayed
            if step.call_count == sum(len(found.calls) for found in rounds):  # none had been seen
                step.start = starts.resent(self.request, self.sees_answer)
        else:
            step.start = starts.start_of(self.request, self.sees_answer)
        self._round_count = len(steps)
        if recap := self._recap():
            steps.append(replace(recap, run_id=cursor.run_id))
        for earlier_step in steps:  # any of them may trip
            earlier_step.model, earlier_step.flow = step.model, step.flow
        return [*steps, step]

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        decision = self._answer(decisions, memos, now)
        if self.recognition:
            self._offers = self.recognition.claim(memos, decision.allowed, now)
        return decision

    def _answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        cursor = self.cursor
        if not decisions and cursor.refusal is not None:
            self.is_repeat = True
            return _repeat(cursor.refusal, self.policy)
        *on_rounds, decision = decisions
        if len(decisions) <= self._round_count:
            cursor.is_pending = True
        else:
            judged = on_rounds[max(self._round_count - 1, 0) :]
            decision.warnings[:0] = [
                notice for earlier in judged for notice in earlier.warnings if notice.check != "budget"
            ]
        cursor.refusal = None
        # A refusal that ends by itself is not kept, so that a retry is judged afresh.
        if decision.reason and decision.message and "retry_at" not in (decision.evidence or {}):
            cursor.refusal = Refusal(
                self._digest(now),
                decision.decision_id,
                decision.reason,
                decision.message,
                decision.event_id,
                self._resumes,
            )
        self._cursors.save(memos, cursor)
        if decision.allowed:
            self.warnings = self._place_warnings(decision, memos)
            self.owed_results = own_replies.owed_results(memos, self.request)
        return decision

    def _place_warnings(self, decision: Decision, memos: dict[str, bytes]) -> dict[int, str]:
        """A warning is added only where later requests will have it too."""
        request = self.request
        for_model = [notice for notice in decision.warnings if notice.check != "request"]
        notices = for_model if self.policy.general.proxy_warnings else []
        if not notices and kept_warnings.MEMO not in memos:
            return {}
        provider_keeps_history = stored_responses.is_chained(request) or stored_responses.is_thread(request)
        if provider_keeps_history:
            return {len(request.messages) - 1: kept_warnings.text_of(notices)} if notices else {}
        return kept_warnings.place(request, notices, memos)

    def _locate(self) -> tuple[Cursor, list[Round]]:
        request = self.request
        if stored_responses.is_chained(request):
            return stored_responses.locate(self._cursors, request, self.given_run)
        cursor, rounds = self._cursors.locate(request.transcript, request.agent, self.given_run)
        if rounds:
            stored_responses.resolve_references(self._cursors, rounds[0])
        return cursor, rounds

    def _recap(self) -> Step | None:
        """A step for the loops that tool rounds do not show."""
        request = self.request
        if (
            next(request.transcript.rounds(), None) is not None
            or self.policy.settings["spiral"].mode == "off"
        ):
            return None
        if self.cursor.trail:
            return recaps.repeated_trail(self.cursor.speeches())
        return recaps.repeated_turns(
            request.latest_first(),
            _most_repeats(self.policy),
            (self.policy.general.stop_message or "").strip(),
        )

    def _digest(self, now: float) -> int:
        """A digest of all that a refusal depends on. That includes the periods of its limits."""
        since = self.policy.budget.last_reset(now) / 86_400
        grounds = f"{self.request.conversation_digest()}:{since}:{as_text(self.policy.document)}"
        if self.cursor.trail:
            grounds += f":{self.cursor.trail}"
        return digest(grounds + self.customer.caps_text)


@dataclass(slots=True)
class AnswerNotes(SideWriter):
    """A Tracker that saves, with an answer's charge, what later requests need to know of that answer."""

    links: list[Cursor]  # where a chained request will find its calls
    offers: Offers

    def side_writes(self) -> dict[str, Write]:
        return writes_of(self.offers)

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        return (step,)

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        for link in self.links:
            Cursors(memos).save(memos, link)
        if self.offers:
            open_in(memos, self.offers)
        return decisions[0]


def notes_on(admission: Admission, answer: Answer, usage: Usage) -> AnswerNotes | None:
    request = admission.request
    links = stored_responses.links_to(request, answer, admission.cursor, usage)
    offers = admission.recognition.offers_of(answer) if admission.recognition else []
    return AnswerNotes(links, offers) if links or offers else None


def _round_steps(run_id: str, rounds: list[Round], policy: Policy) -> list[Step]:
    """One step for each round, oldest first. Only the latest is judged: the others were, or cannot be undone."""
    depth = max(
        _ROUNDS_REPLAYED + getattr(policy.settings["spiral"], "max_repeats", 0), _most_repeats(policy) + 2
    )
    steps: list[Step] = []
    for found in reversed(rounds[: depth + 1]):
        results = steps[-1].own_results if steps else ()
        steps.append(
            Step(
                run_id,
                found.proposed(),
                results=results,
                own_results=found.reported(),
                judged=False,
                remark=found.remark,
            )
        )
    steps[-1].judged = True
    steps[-1].only = frozenset(policy.settings) - {"budget"}  # that one judges the model request
    return steps


def _most_repeats(policy: Policy) -> int:
    """How often the policy lets one call be repeated, as a poll or otherwise."""
    spiral = policy.settings["spiral"]
    return max(getattr(spiral, limit, 0) for limit in ("max_repeats", "max_polls"))


def _repeat(refusal: Refusal, policy: Policy) -> Decision:
    return Decision(
        False,
        refusal.decision_id,
        {refusal.reason: "tripped"},
        [],
        refusal.reason,
        refusal.message,
        refusal.message,
        event_id=refusal.event_id,
        user_message=user_message(refusal.reason, False, policy),
    )
