"""The same call, with the same result each time and no progress since."""

from itertools import islice

from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import PROGRESS, Call, Finding, ResultNovelty, SpiralState


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    twins = (other for other in state.with_key(call.key) if other.outcome)
    last = next(twins, None)
    if last is None or last.unchanged + 1 < limits.max_repeats:
        return None
    if any(other.novelty in PROGRESS for other in state.after(last.attempt)):
        return None
    if last.unchanged == 1 and last.novelty is ResultNovelty.CHANGED and limits.max_repeats > 1:
        return None
    shown = [(twin, 1.0) for twin in reversed([last, *islice(twins, last.unchanged - 1)])]
    return Finding("unchanged_result", last.unchanged >= limits.max_repeats, shown, last.unchanged)
