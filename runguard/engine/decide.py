"""Runs the checks on one step."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ParamSpec

import msgspec
from msgspec.structs import replace

from runguard.checks import installed_checks
from runguard.checks.base import PASS, SKIP, AnyCheck, CheckSettings, Reply, Turn, Verdict
from runguard.checks.spiral.repeats.streaks import Tasks
from runguard.common.masking.redact import mask, mask_within
from runguard.common.money import ZERO
from runguard.engine.refusals import refuse_halted, refuse_stopped, user_message
from runguard.engine.repeats import Repeats, concerns
from runguard.engine.session import Run, Session
from runguard.engine.verdicts import Opinion, Outcome, gravest_first, refuse, weigh
from runguard.policy import Policy
from runguard.wire import (
    Call,
    Decision,
    Recap,
    Spend,
    Step,
    Usage,
    kept_name,
    label,
)

P = ParamSpec("P")

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


def decide(
    step: Step,
    session: Session,
    run: Run,
    policy: Policy,
    now: float,
    step_id: str,
    spend: Spend,
    is_stopped: bool = False,
    tasks: Tasks | None = None,
) -> Outcome:
    """Record what has happened, judge the action, and bring `session`, `run`, `spend` and `tasks` up to date.

    Without `tasks`, each run is judged as if it were the only one.
    """
    is_stopped = is_stopped and step.judged  # what has already happened still counts
    if step.recap is not None:
        if not is_stopped:
            return _decide_recap(step, step.recap, session, run, policy, now, step_id)
        step = Step(step.run_id, asks_to_continue=True)  # its calls and results are no part of the run
    step = _note_facts(step, spend, run, policy, now)
    replies: Sequence[Reply] = run.match(step.results) if step.results else ()
    turn = Turn(
        step,
        now,
        replies,
        run.numbered + 1,
        run.calls_made,
        step_id,
        spend,
        run.epoch,
        run.started_at,
        run.calls_forgiven,
    )
    run.numbered += len(step.calls) or (step.task is not None)
    run.last_at = session.last_at = now

    decision = Decision(True, step_id, dict.fromkeys(policy.settings, "skipped"), [])
    outcome = Outcome(decision, turn, [], {})
    is_action = step.is_action
    halt = run.halt if is_action else None
    may_judge = halt is None and not is_stopped
    opinions = []
    for check, settings in policy.active:
        try:
            if check.applies(turn):
                states = run.states if check.scope == "run" else session.states
                state = read_state(check, states)
                check.record(turn, state, settings)
                is_asked = may_judge and step.asks_for(check.name, check.name in policy.binding)
                verdict = _ask(check, settings, state, turn, run) if is_asked else SKIP
                opinions.append(Opinion(check, settings, state, verdict, states))
        except Exception:
            _crashed(check, decision)

    repeats = None
    if tasks is not None and not is_stopped and concerns(step):
        repeats = Repeats(turn, session, run, policy, tasks)
        _guarded(decision, repeats.judge, opinions, may_judge)

    if is_stopped:
        refuse_stopped(decision)
    elif halt is not None:
        refuse_halted(decision, halt)
    elif trips := weigh(opinions, outcome, run):
        refuse(min(trips, key=gravest_first), outcome, run)

    if repeats is not None:
        _guarded(decision, repeats.conclude, decision)
    if not decision.allowed:
        decision.user_message = user_message(decision.reason, bool(decision.retryable), policy)
    admitted = is_action and decision.allowed
    if admitted:
        run.calls_made += len(step.calls)
        run.await_results(step, turn.first_number)
    for event in outcome.events:
        event.customer_id, event.model, event.flow = session.customer_id, run.model, run.flow
    for opinion in opinions:
        check = opinion.check
        try:
            if admitted:
                check.admit(turn, opinion.state, opinion.settings)
            check.annotate(decision, turn, opinion.state, opinion.settings)
            opinion.home[check.name] = _encode(opinion.state)
        except Exception:
            _crashed(check, decision)
    return outcome


def _note_facts(step: Step, spend: Spend, run: Run, policy: Policy, now: float) -> Step:
    """Update the run's summary. Return the step with its usage priced and a delegation's task filled in."""
    if (usage := step.usage) is not None:
        priced = Usage(ZERO) if spend.is_repeat else policy.budget.price(usage, now)
        spend.add(priced)
        step = replace(step, usage=priced)
        run.cost_usd += priced.due_usd
    if step.worker is not None or step.delegations_per_worker:
        step = _with_masked_workers(step)
    run.model = step.model or (usage and usage.model) or run.model
    run.flow = step.flow or run.flow
    run.is_observed = step.is_observed
    if step.calls:
        run.last_tool = label(step.calls[-1].tool)
    elif step.worker is not None:
        run.last_tool = label(step.worker)
        step = replace(step, task=step.task or Call(step.worker))
    return step


def _with_masked_workers(step: Step) -> Step:
    counts = step.delegations_per_worker
    return replace(
        step,
        worker=step.worker and kept_name(step.worker),
        delegations_per_worker=counts and {kept_name(worker): count for worker, count in counts.items()},
    )


def _masked(verdict: Verdict) -> Verdict:
    evidence, figures = mask_within(verdict.evidence), mask_within(verdict.figures)
    return replace(verdict, message=mask(verdict.message), evidence=evidence, figures=figures)


def _ask(check: AnyCheck, settings: CheckSettings, state: Any, turn: Turn, run: Run) -> Verdict:
    """Return the check's verdict, and record its measures in the run's peaks."""
    measures = check.measure(turn, state, settings)
    verdict = SKIP if run.is_pardoned and check.name != "budget" else check.judge(turn, state, settings)
    if turn.step.own_results and (measures or verdict.outcome == "trip"):
        # These calls have already run, so judge again with their results: the last poll may have succeeded.
        again, state = _in_hindsight(check, settings, state, turn)
        later = check.measure(again, state, settings)
        measures = {name: min(value, later.get(name, 0)) for name, value in measures.items()}
        if verdict.outcome == "trip" and check.judge(again, state, settings).outcome != "trip":
            verdict = PASS
    if measures:
        run.note_peaks(check.name, measures)
    return _masked(verdict) if check.may_quote_calls else verdict


def _decide_recap(
    step: Step, recap: Recap, live: Session, run: Run, policy: Policy, now: float, step_id: str
) -> Outcome:
    """Judge a recap in a blank session. It shares the run's episodes, so one loop is one event, and its peaks."""
    session = Session(customer_id=live.customer_id)
    blank = replace(run, numbered=0, calls_made=0, refusals=0, halt=None, waiting=[], states={})
    for earlier in recap.steps:
        decide(earlier, session, blank, policy, now, step_id, Spend())
    outcome = decide(replace(step, recap=None), session, blank, policy, now, step_id, Spend())
    run.episodes, outcome.is_recap = blank.episodes, True
    return outcome


def read_state(check: AnyCheck, states: dict[str, bytes]) -> Any:
    stored = states.get(check.name)
    if stored is not None:
        try:
            return _decoder(check).decode(stored)
        except (msgspec.DecodeError, UnicodeError):
            log.error("The stored state of the %s check is unreadable, so it starts afresh.", check.name)
    return check.State()


@cache
def _decoder(check: AnyCheck) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(check.State)


def _in_hindsight(check: AnyCheck, settings: CheckSettings, state: Any, turn: Turn) -> tuple[Turn, Any]:
    """The same calls proposed again, with a copy of the check's state that knows their results."""
    step, state = turn.step, _decoder(check).decode(_encode(state))
    check.admit(turn, state, settings)
    run = Run(step.run_id, turn.id, turn.now, turn.now)
    run.await_results(step, turn.first_number)
    again = replace(
        turn,
        step=replace(step, results=step.own_results),
        replies=run.match(step.own_results),
        first_number=turn.first_number + len(step.calls),
        calls_made=turn.calls_made + len(step.calls),
    )
    check.record(again, state, settings)
    return again, state


def _guarded(decision: Decision, work: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
    try:
        work(*args, **kwargs)
    except Exception:
        _crashed(installed_checks()["spiral"], decision)


def _crashed(check: AnyCheck, decision: Decision) -> None:
    """Log a crashed check and carry on, so that it does not stop the agent."""
    log.exception("The %s check crashed.", check.name, extra={"decision_id": decision.decision_id})
    decision.checks[check.name] = "error"
