"""Turns the checks' verdicts into warnings, a refusal, a halt and the events of the history."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from runguard.checks.base import AnyCheck, CheckSettings, Turn, Verdict
from runguard.engine.refusals import refuse_halted
from runguard.engine.session import Halt, Run
from runguard.wire import Decision, Notice, Status, TripEvent, digest

REFUSALS_THAT_HALT = 3
_EPISODES_KEPT = 32
_HALT_DETAIL_CHARACTERS = 600
_STATUS: dict[str, Status] = {"pass": "passed", "warn": "warned", "trip": "tripped", "skip": "skipped"}

_encode = msgspec.msgpack.Encoder().encode


class RunTotals(Struct):
    """Of a whole run so far, however little of it a timeline keeps."""

    steps: int
    calls: int  # proposed, so with those that were refused
    cost_usd: str
    seconds: float


class Outcome(Struct):
    """A decision, with the data that the history stores about it."""

    decision: Decision
    turn: Turn
    events: list[TripEvent]
    figures: dict[str, dict[str, Any]]
    # An update to an event that is already stored: its run is now halted.
    escalated: TripEvent | None = None
    is_recap: bool = False
    step_number: int = 0  # in the session's timeline; 0 if it gets no line
    run_totals: RunTotals | None = None  # with a trip


class Opinion(Struct):
    check: AnyCheck
    settings: CheckSettings
    state: Any
    verdict: Verdict
    home: dict[str, bytes]  # the run's states or the session's


def weigh(opinions: list[Opinion], outcome: Outcome, run: Run) -> list[Opinion]:
    """Note each verdict in the outcome, and return the trips that are enforced."""
    decision = outcome.decision
    trips, recorded = [], []
    is_observed = outcome.turn.step.is_observed
    for opinion in opinions:
        name, verdict = opinion.check.name, opinion.verdict
        decision.checks[name] = _STATUS[verdict.outcome]
        if verdict.figures:
            outcome.figures[name] = verdict.figures
        if verdict.outcome == "pass":
            continue
        if verdict.outcome == "warn" and opinion.settings.mode == "enforce":
            decision.warnings.append(Notice(name, verdict.message, verdict.evidence or None))
        elif verdict.outcome == "trip" and opinion.settings.mode == "enforce" and not is_observed:
            trips.append(opinion)
        elif verdict.outcome == "trip":
            decision.checks[name] = "shadow"
            recorded.append(opinion)
    for opinion in sorted(recorded, key=gravest_first) if is_observed else recorded:
        _episode(opinion, outcome, run, opinion.verdict.message, halt=False)
    return trips


def gravest_first(trip: Opinion) -> tuple[bool, bool]:
    """A halt comes first, and a retryable trip last."""
    return not trip.verdict.halt, trip.verdict.retryable


def refuse(trip: Opinion, outcome: Outcome, run: Run) -> None:
    verdict, decision = trip.verdict, outcome.decision
    may_halt = not outcome.turn.step.is_shared
    counts = may_halt and verdict.escalates and not verdict.retryable
    run.refusals += counts
    detail = verdict.message
    halts = (may_halt and verdict.halt) or run.halt is not None
    if counts and not halts and run.refusals >= REFUSALS_THAT_HALT:
        halts = True
        detail += f" This is refusal {run.refusals} in this run, so the run is halted: end it now."
    decision.allowed = False
    decision.reason = trip.check.name
    decision.detail = decision.message = detail
    decision.halt = halts
    decision.retryable = verdict.retryable
    decision.evidence = verdict.evidence
    if run.halt is not None:
        refuse_halted(decision, run.halt)
        return
    decision.event_id = _episode(trip, outcome, run, detail, halts)
    if halts:
        cause = verdict.message[:_HALT_DETAIL_CHARACTERS]
        run.halt = Halt(trip.check.name, decision.event_id, cause, verdict.until, verdict.tool)


def _episode(trip: Opinion, outcome: Outcome, run: Run, detail: str, halt: bool) -> str:
    """The id of the trip's episode. Its first trip also writes the event."""
    verdict, turn = trip.verdict, outcome.turn
    shadow = trip.settings.mode == "shadow"
    # Each kind of trip gets its own episode, so that a retryable one does not hide a later halt.
    kind = (shadow, verdict.retryable, verdict.halt)
    # After a resume or a change of settings, the same trip starts a new episode.
    settings = digest(trip.settings.model_dump_json())
    is_first_round = (
        run.first_tripped_under.setdefault(trip.check.name, settings) == settings and not run.resumes
    )
    later_round = () if is_first_round else (settings, run.resumes)
    episode = _encode((run.epoch, trip.check.name, verdict.tool, verdict.worker, kind, *later_round))
    if verdict.episode:
        episode = _encode((verdict.episode, shadow))
    elif turn.step.is_observed:  # nothing ends its loop, which would go on to pass one limit after another
        episode = _encode((run.epoch, shadow))
    event_id = hashlib.blake2b(episode, digest_size=16).hexdigest()
    mark, step = int(event_id[:12], 16), turn.step
    if mark in run.episodes and not halt:
        return event_id
    event = TripEvent(
        id=event_id,
        at=turn.now,
        decision_id=turn.id,
        run_id=step.run_id,
        reason=trip.check.name,
        detail=detail,
        evidence=verdict.evidence,
        tool_name=verdict.tool or (step.calls[0].tool if step.calls else None),
        worker=verdict.worker or step.worker,
        shadow=shadow or step.is_observed,
        halt=halt,
        retryable=verdict.retryable,
        observed=step.is_observed,
        would_refuse=step.is_observed and not shadow,
    )
    if mark in run.episodes:
        outcome.escalated = event
    else:
        run.episodes = [*run.episodes[1 - _EPISODES_KEPT :], mark]
        outcome.events.append(event)
    return event_id
