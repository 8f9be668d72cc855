"""The Jaccard window, over the tool's calls since the run last did something new."""

from itertools import combinations

from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import Call, Finding, SpiralState, likeness

VARIANT = 0.5  # a call this alike is no progress, even where it does not count as a pair


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    if (twin := state.latest(call.key)) and state.forgotten(twin):
        return None
    window: list[tuple[Call, float]] = []
    variant = min(limits.threshold, VARIANT)
    for attempt in state.attempts_backwards():
        scored = [(other, likeness(call, other)) for other in attempt]
        if any(other.fresh for other in attempt) and all(score < variant for _, score in scored):
            break
        if same_tool := [pair for pair in scored if pair[0].tool == call.tool]:
            window.insert(0, max(same_tool, key=lambda pair: pair[1]))
        if len(window) == limits.window - 1:
            break
    own = sum(score >= limits.threshold for _, score in window)
    pairs = own + sum(likeness(a, b) >= limits.threshold for (a, _), (b, _) in combinations(window, 2))
    is_close = window and window[-1][0].attempt == state.attempts and pairs + own + 1 >= limits.min_pairs
    if not own or not (pairs >= limits.min_pairs or is_close):
        return None
    return Finding("similar_calls", pairs >= limits.min_pairs, window, pairs)
