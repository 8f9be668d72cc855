"""Scoring a policy on trips that operators have marked right or wrong."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from runguard.engine.refusals import STOPPED
from runguard.replay.rerun import Answer
from runguard.replay.steps import Mark, TripVerdict

_VERDICTS: tuple[TripVerdict, ...] = ("wrong", "right")


@dataclass(frozen=True)
class Retrial:
    """What a policy does about a marked trip."""

    id: str
    mark: Mark
    is_stopped: bool
    change: str | None  # None if the same check stops the same call


def retry(trip_id: str, mark: Mark, answers: Sequence[Answer]) -> Retrial:
    stop = stop_for(mark, answers)
    if stop is None:
        return Retrial(trip_id, mark, False, "no longer stopped")
    check = mark.check if mark.shadow else stop.decision.reason
    if stop is not answers[-1]:
        return Retrial(trip_id, mark, True, f"stopped earlier, at call {stop.number} by {check}")
    return Retrial(trip_id, mark, True, None if check == mark.check else f"stopped by {check} instead")


def stop_for(mark: Mark, answers: Sequence[Answer]) -> Answer | None:
    """The trip's step if it is stopped again, or an earlier one of its run that passed at the time.

    A shadow trip stopped nothing, so what counts is whether its check trips again, in either mode.
    """
    for answer in answers:
        step, decision = answer.step, answer.decision
        if mark.shadow:
            trips = decision.checks.get(mark.check) in ("shadow", "tripped")
            had_tripped = mark.check in (step.refused, *step.shadow)
        else:
            trips, had_tripped = decision.reason not in (None, STOPPED), step.refused is not None
        if trips and (answer is answers[-1] or (not had_tripped and step.run_id == answers[-1].step.run_id)):
            return answer
    return None


def verdict_scores(retrials: Iterable[Retrial]) -> dict[str, Any]:
    """Exports may overlap, so a trip counts once, with the mark that was read last."""
    trips = {trip.id: trip for trip in retrials}.values()
    scored = [trip for trip in trips if trip.mark.left_out is None]
    checks = sorted({trip.mark.check for trip in scored})
    return {
        **_tally(scored),
        "checks": {check: _tally([trip for trip in scored if trip.mark.check == check]) for check in checks},
        "changed": [
            _about(trip) | {"stopped": trip.is_stopped, "change": trip.change}
            for trip in scored
            if trip.change
        ],
        "left_out": [_about(trip) | {"why": trip.mark.left_out} for trip in trips if trip.mark.left_out],
    }


def _tally(trips: Sequence[Retrial]) -> dict[str, dict[str, int]]:
    stops = {name: [trip.is_stopped for trip in trips if trip.mark.verdict == name] for name in _VERDICTS}
    return {name: {"trips": len(each), "stopped": sum(each)} for name, each in stops.items()}


def _about(trip: Retrial) -> dict[str, Any]:
    return {"id": trip.id, "verdict": trip.mark.verdict, "check": trip.mark.check, "note": trip.mark.note}
