"""A supervisor that keeps handing out work."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field
from pydantic import Field

from runguard.checks.base import MAX_COUNT, Check, CheckSettings, Turn, Verdict
from runguard.wire import label

_WORKERS_KEPT = 32


class DelegationSettings(CheckSettings):
    max_total: int = Field(12, ge=0, le=MAX_COUNT, description="Most delegations in one run.")
    max_per_worker: int = Field(3, ge=0, le=MAX_COUNT, description="Most delegations to one worker in a run.")
    max_minutes: float = Field(
        10, gt=0, le=MAX_COUNT, description="Minutes allowed from the first delegation."
    )


class DelegationState(Struct):
    total: int = 0
    per_worker: dict[str, int] = field(default_factory=dict)
    started_at: float | None = None


class Delegation(Check[DelegationSettings, DelegationState]):
    name = "delegation"
    Settings = DelegationSettings
    State = DelegationState

    def applies(self, turn: Turn) -> bool:
        return turn.step.delegates

    def judge(self, turn: Turn, state: DelegationState, settings: DelegationSettings) -> Verdict:
        step = turn.step
        reported = step.delegations_per_worker or {}
        if (worker := step.worker) is not None:
            count = max(state.per_worker.get(label(worker), 0) + 1, reported.get(worker, 0))
        else:
            worker = max(reported, key=reported.__getitem__, default=None)
            count = 0 if worker is None else reported[worker]
        total = max(state.total + (step.worker is not None), step.delegations or 0, sum(reported.values()))
        minutes = 0 if state.started_at is None else (turn.now - state.started_at) / 60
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
        return warning or Verdict("pass", figures=figures)

    def admit(self, turn: Turn, state: DelegationState, settings: DelegationSettings) -> None:
        if not turn.step.delegates:
            return
        if state.started_at is None:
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
