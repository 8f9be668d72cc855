"""The delegation check: stops a supervisor that keeps handing out work."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field
from pydantic import Field

from runguard.checks.base import MAX_COUNT, SKIP, Check, CheckSettings, Limit, Turn, Verdict
from runguard.checks.spiral.fingerprint.results import ResultFingerprint, read_result
from runguard.checks.spiral.fingerprint.speech import phrases_of
from runguard.checks.spiral.fingerprint.text import pack, unpack
from runguard.wire import Result, label

_WORKERS_KEPT = 32
_REPLIES_KEPT = 8
_REPLIES_NAMED = 4
_SAME_REPLY = 0.7  # the share of its phrases that the worker has used before
_PHRASES_KEPT = 256


class DelegationSettings(CheckSettings):
    max_total: int = Field(12, ge=0, le=MAX_COUNT, description="Most delegations in one run.")
    max_per_worker: int = Field(3, ge=0, le=MAX_COUNT, description="Most delegations to one worker in a run.")
    max_minutes: float = Field(
        10, gt=0, le=MAX_COUNT, description="How long after its first delegation a run may still delegate."
    )


class LastReply(Struct, array_like=True):
    outcome: ResultFingerprint
    alike: list[tuple[int, float]]  # the latest replies that agree: each one's number and similarity
    count: int = 1
    phrases: bytes = b""  # of the worker's latest replies


class DelegationState(Struct):
    total: int = 0
    per_worker: dict[str, int] = field(default_factory=dict)
    started_at: float | None = None
    replies: dict[str, LastReply] = field(default_factory=dict)


class Delegation(Check[DelegationSettings, DelegationState]):
    name = "delegation"
    may_quote_calls = False
    Settings = DelegationSettings
    State = DelegationState

    def applies(self, turn: Turn) -> bool:
        for reply in turn.replies:
            if reply.worker:
                return True
        return turn.step.delegates

    def record(self, turn: Turn, state: DelegationState, settings: DelegationSettings) -> None:
        for reply in turn.replies:
            if reply.worker and reply.number and reply.result.text:
                last = state.replies.pop(reply.worker, None)
                if len(state.replies) >= _REPLIES_KEPT:
                    del state.replies[next(iter(state.replies))]
                state.replies[reply.worker] = _after(last, reply.result, reply.number)

    def judge(self, turn: Turn, state: DelegationState, settings: DelegationSettings) -> Verdict:
        if not turn.step.delegates:
            return _stale_replies(turn, state, None) or SKIP
        total, worker, count, minutes = _tally(turn, state)
        figures = {"total": total, "worker": worker, "worker_total": count}

        warning = None
        for limit, seen, advice in _exceeded(settings, total, worker, count, minutes):
            evidence = {
                "limit": limit,
                limit: getattr(settings, limit),
                "minutes": round(minutes, 1),
                **figures,
            }
            if turn.enforces(self.name, settings, limit):
                return Verdict("trip", f"{seen} Do not retry. {advice}", evidence, figures, worker=worker)
            warning = warning or Verdict(
                "warn", f"{seen} Check that delegating still helps.", evidence, figures
            )
        return warning or _stale_replies(turn, state, figures) or Verdict("pass", figures=figures)

    def measure(self, turn: Turn, state: DelegationState, settings: DelegationSettings) -> dict[str, float]:
        if not turn.step.delegates:
            return {}
        total, _, count, minutes = _tally(turn, state)
        measures = {"total": total, "per_worker": count, "minutes": minutes}
        return {turn.measure_name(self.name, name): value for name, value in measures.items()}

    def limits(self, settings: DelegationSettings) -> list[Limit]:
        return [
            *Limit("max_total", "total", settings.max_total).with_advisory(settings),
            *Limit("max_per_worker", "per_worker", settings.max_per_worker).with_advisory(settings),
            *Limit("max_minutes", "minutes", settings.max_minutes).with_advisory(settings),
        ]

    def admit(self, turn: Turn, state: DelegationState, settings: DelegationSettings) -> None:
        if not turn.step.delegates:
            return
        if state.started_at is None or state.started_at > turn.now:  # a clock may have been ahead
            state.started_at = turn.now
        if turn.step.worker is not None:
            name = label(turn.step.worker)
            count = state.per_worker.pop(name, 0) + 1
            if len(state.per_worker) >= _WORKERS_KEPT:
                del state.per_worker[next(iter(state.per_worker))]
            state.per_worker[name] = count
            state.total += 1

    def describe(self, state: DelegationState, settings: DelegationSettings, now: float) -> dict[str, Any]:
        return {"total": state.total, "per_worker": state.per_worker}


def _tally(turn: Turn, state: DelegationState) -> tuple[int, str | None, int, float]:
    """Return the run's delegations, the worker, its delegations and the minutes, counting this step."""
    step = turn.step
    reported = step.delegations_per_worker or {}
    if (worker := step.worker) is not None:
        count = max(state.per_worker.get(label(worker), 0) + 1, reported.get(worker, 0))
    else:
        worker = max(reported, key=reported.__getitem__, default=None)
        count = 0 if worker is None else reported[worker]
    total = max(state.total + (step.worker is not None), step.delegations or 0, sum(reported.values()))
    minutes = 0 if state.started_at is None else (turn.now - state.started_at) / 60
    return total, worker, count, minutes


def _after(last: LastReply | None, reply: Result, number: int) -> LastReply:
    outcome, said = read_result(reply), phrases_of(reply.text)
    outcome.sketch = b""
    heard = unpack(last.phrases) if last else []
    new = said.difference(heard)
    phrases = pack(
        [*(phrase for phrase in heard if phrase not in said), *said][-max(_PHRASES_KEPT, len(said)) :]
    )
    if last is not None:
        score = 1.0 if outcome.says_the_same(last.outcome) else 1 - len(new) / len(said)
        if score >= _SAME_REPLY:
            alike = [*last.alike[1 - _REPLIES_NAMED :], (number, round(score, 2))]
            return LastReply(outcome, alike, last.count + 1, phrases)
    return LastReply(outcome, [(number, 1.0)], phrases=phrases)


def _stale_replies(turn: Turn, state: DelegationState, figures: dict[str, Any] | None) -> Verdict | None:
    """A warning if the worker about to be asked, or one that has just replied, keeps saying the same."""
    for worker in (label(turn.step.worker or ""), *(reply.worker for reply in turn.replies)):
        if worker and (last := state.replies.get(worker)) and last.count > 1:
            calls = [{"number": number, "tool": worker, "similarity": score} for number, score in last.alike]
            message = (
                f'The replies of "{worker}" have stopped changing: its last {last.count} say the same (similarity '
                f"{last.alike[-1][1]:.2f}). Use the reply you have, or give the task to another worker."
            )
            evidence = {"pattern": "unchanged_replies", "worker": worker, "calls": calls, "count": last.count}
            return Verdict("warn", message, evidence, figures, worker=worker)
    return None


def _exceeded(
    settings: DelegationSettings, total: int, worker: str | None, count: int, minutes: float
) -> Iterator[tuple[str, str, str]]:
    """Each exceeded limit, with what was seen and what to do about it."""
    finish = "Finish with the results you already have."
    if total > settings.max_total:
        yield (
            "max_total",
            f"This would be delegation {total} in a run that may make {settings.max_total}.",
            finish,
        )
    if count > settings.max_per_worker:
        yield (
            "max_per_worker",
            f'This would be delegation {count} to "{worker}", and the limit is {settings.max_per_worker}.',
            "Use the replies you already have, or ask another worker.",
        )
    if minutes > settings.max_minutes:
        seen = f"This run has been delegating for {minutes:.1f} minutes, and the limit is {settings.max_minutes:g}."
        yield "max_minutes", seen, finish
