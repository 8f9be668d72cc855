"""Finds a run that repeats old calls, in any order or in a long cycle, with nothing new in between."""

from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import Call, Finding, SpiralState, likeness


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    repeats = []
    for attempt in state.attempts_backwards():
        if any(other.fresh for other in attempt):
            break
        if attempt[0].asked > 1:
            repeats.append(attempt[0])
    if (
        call.fresh
        or call.asked == 1
        or len(repeats) < limits.retraced - 1
        or len({other.key for other in repeats}) < 2
    ):
        return None
    calls = [(other, likeness(call, other)) for other in reversed(repeats)]
    return Finding("cycle", len(repeats) >= limits.retraced, calls, len(repeats))
