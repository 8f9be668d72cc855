"""The rules that use results: has the run stopped learning anything?"""

from collections import Counter

from runguard.checks.spiral.fingerprint.text import unpack
from runguard.checks.spiral.rules import unchanged_result
from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import MAX_CALLS, Call, Finding, ResultNovelty, SpiralState, likeness

# Each kind of result's effect on the stall score: (share of the score kept, points added).
EFFECT = {
    ResultNovelty.CHANGED: (0.5, 0.0),
    ResultNovelty.NEW: (0.7, 0.0),
    ResultNovelty.ACKNOWLEDGED: (0.9, 0.0),
    ResultNovelty.EXCUSED: (1.0, 0.0),
    ResultNovelty.GAP: (1.0, 0.1),
    ResultNovelty.REVISIT: (1.0, 0.15),
    ResultNovelty.MISS: (1.0, 0.25),
    ResultNovelty.DEAD_END: (1.0, 0.45),
    ResultNovelty.REWORDED: (1.0, 1.0),
    ResultNovelty.REPEAT: (1.0, 1.0),
    ResultNovelty.WALL: (1.0, 1.0),
}
_WARN_AT = 0.6
_PATTERNS = {
    ResultNovelty.REVISIT: "cycle",
    ResultNovelty.REPEAT: "cycle",
    ResultNovelty.REWORDED: "same_answer",
}
_RELATED = 0.3


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    if call.closest < 1 and state.last_stale is None:
        return None
    twin = state.latest(call.key) if call.closest == 1 else None
    if twin and state.forgotten(twin):
        return None
    repeated = unchanged_result.judge(call, state, limits) if twin else None
    if repeated and repeated.refuse:
        return repeated
    stalled = _stalled(call, state, limits)
    return stalled if stalled and (stalled.refuse or not repeated) else repeated


def _stalled(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    score, stale = stall_score(state)
    if score < limits.stall * _WARN_AT or not _continues(call, stale, state):
        return None
    if all(other.key == call.key and other.novelty is ResultNovelty.REPEAT for other in stale):
        return None  # plain repeats are counted exactly, by `unchanged_result`
    points: Counter[str] = Counter()
    for other in stale:
        points[_PATTERNS.get(other.novelty, "dead_end")] += round(100 * EFFECT[other.novelty][1])
    calls = [(other, likeness(call, other)) for other in stale]
    return Finding(points.most_common(1)[0][0], score >= limits.stall, calls, len(stale), score, limits.stall)


def stall_score(state: SpiralState) -> tuple[float, list[Call]]:
    """The score, and the calls that make it up. A parallel batch counts once, as its most useful call."""
    if state.last_stale is None or state.attempts - state.last_stale >= MAX_CALLS:
        return 0, []
    score, weight, stale = 0.0, 1.0, []
    for attempt in state.attempts_backwards():
        if answered := [call for call in attempt if call.novelty]:
            call = answered[0] if len(answered) == 1 else min(answered, key=lambda call: EFFECT[call.novelty])
            kept, added = EFFECT[call.novelty]
            if added:
                score += weight * added
                stale.append(call)
            weight *= kept
            if weight < 0.1:
                break
    return round(score, 6), stale[::-1]


def _continues(call: Call, stale: list[Call], state: SpiralState) -> bool:
    """Whether a proposed call is more of the same, rather than a change of course."""
    refused = state.proposals[:-1]
    is_second_thought = bool(refused) and call.key not in refused
    if twin := state.latest(call.key):
        if any(other.key == call.key or _related(call, other) for other in stale):
            return True
        # Looking again at something that worked is how the cause of a dead end is found.
        is_circling = _PATTERNS.get(stale[-1].novelty) == "cycle"
        return not is_second_thought and (is_circling or bool(twin.outcome and twin.outcome.is_bad))
    tries = [other for other in stale if _PATTERNS.get(other.novelty) != "cycle"]
    if any(_related(call, other) for other in tries):
        return True
    # Unrelated attempts form no pattern to match. After a refusal, let the agent try a different call.
    if is_second_thought or len(tries) < 2 or _related(tries[-1], tries[-2]):
        return False
    tools = {other.tool for other in tries}
    return call.tool in tools or len(tools) == len(tries)


def _related(one: Call, other: Call) -> bool:
    if one.tool != other.tool or not one.wording or not other.wording:
        return one.form == other.form
    if 0 != one.wording.core == other.wording.core or likeness(one, other) >= _RELATED:
        return True
    first, second = set(unpack(one.wording.echo)), set(unpack(other.wording.echo))
    return one.form == other.form or len(first & second) >= _RELATED * len(first | second)
