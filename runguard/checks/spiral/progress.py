"""The rules that use results: has the run stopped learning anything?"""

from runguard.checks.spiral.arguments import moves_on, similarity
from runguard.checks.spiral.history import Call, Finding, History, Yield
from runguard.checks.spiral.repetition import likeness
from runguard.checks.spiral.results import Outcome, Tone
from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.text import unpack

# What each kind of result does to the stall score: (the share of it that is kept, the points added).
EFFECT = {
    Yield.PENDING: (1.0, 0.0),
    Yield.NEW: (0.5, 0.0),
    Yield.CHANGED: (0.25, 0.0),
    Yield.NEW_SETBACK: (0.8, 0.0),
    Yield.ACKNOWLEDGED: (0.9, 0.0),
    Yield.EXCUSED: (0.5, 0.0),
    Yield.REVISIT: (1.0, 0.6),
    Yield.REPEAT: (1.0, 1.0),
    Yield.REWORDED: (1.0, 1.0),
    Yield.DEAD_END: (1.0, 0.7),
    Yield.NAME_MISS: (1.0, 0.4),
    Yield.ID_MISS: (1.0, 0.2),
    Yield.SAME_PAGE: (1.0, 0.5),
}
P = dict(any=0)
_PROGRESS = frozenset({Yield.NEW, Yield.CHANGED, Yield.NEW_SETBACK, Yield.ACKNOWLEDGED, Yield.EXCUSED})
_PATTERNS = {
    Yield.REVISIT: "cycle",
    Yield.REPEAT: "cycle",
    Yield.REWORDED: "same_answer",
    Yield.SAME_PAGE: "same_answer",
    Yield.DEAD_END: "dead_end",
    Yield.NAME_MISS: "dead_end",
    Yield.ID_MISS: "dead_end",
}
_RELATED = 0.3


def assess(call: Call, history: History, limits: Limits) -> None:
    assert call.outcome is not None
    call.yielded = _yield(call, call.outcome, history, limits)


def _yield(call: Call, outcome: Outcome, history: History, limits: Limits) -> Yield:
    """Say what a result added, and extend the call's count of unchanged results."""
    twins = [
        other
        for other in history.calls
        if other.key == call.key and other.outcome and other.attempt != call.attempt
    ]
    same = next((twin for twin in reversed(twins) if twin.outcome and outcome.repeats(twin.outcome)), None)
    if same is None:
        found = _compared_with_others(call, outcome, history, limits)
        return Yield.CHANGED if twins and found in _PROGRESS else found
    first, last = sorted((same.attempt, call.attempt))
    between = {other.yielded for other in history.calls if first < other.attempt < last}
    reread = first <= history.compacted < last
    if same is twins[-1] and between.isdisjoint(_PROGRESS):
        call.unchanged = same.unchanged = same.unchanged + (not reread)
    if reread:
        return Yield.EXCUSED
    if between.isdisjoint(_PROGRESS):
        return Yield.REPEAT
    if Yield.ACKNOWLEDGED in between:
        return Yield.EXCUSED if outcome.tone is Tone.PLAIN else Yield.DEAD_END
    return Yield.REVISIT


def _compared_with_others(call: Call, outcome: Outcome, history: History, limits: Limits) -> Yield:
    alike = [
        other
        for other in history.calls
        if other.outcome
        and outcome.says_the_same(other.outcome)
        and other.attempt != call.attempt
        and other.key != call.key
    ]
    if outcome.tone is not Tone.PLAIN:
        return _setback(call, outcome, alike[-1]) if alike else Yield.NEW_SETBACK
    if _reworded(call, outcome, history, limits):
        return Yield.REWORDED
    if not alike:
        return Yield.NEW
    if outcome.long and any(other.outcome and other.outcome.exact == outcome.exact for other in alike):
        return Yield.SAME_PAGE
    return Yield.ACKNOWLEDGED


def _setback(call: Call, outcome: Outcome, before: Call) -> Yield:
    """Misses are to be expected when working through a list, so they count for less than failed attempts."""
    if call.form == before.form:
        return Yield.ID_MISS if outcome.tone is Tone.ABSENT else Yield.NAME_MISS
    if call.tool == before.tool and call.wording and before.wording:
        listed = call.wording.words == before.wording.words or similarity(call.wording, before.wording) >= 0.5
        if listed and moves_on(call.wording, before.wording) and outcome.tone is Tone.ABSENT:
            return Yield.NAME_MISS
    return Yield.DEAD_END


def _reworded(call: Call, outcome: Outcome, history: History, limits: Limits) -> bool:
    if not call.wording or not call.wording.words:
        return False
    # A bare acknowledgement says little, so there the calls themselves must be nearly the same.
    needed = _RELATED if outcome.sketch and call.wording.prose else limits.threshold
    return any(
        other.wording
        and other.outcome
        and other.attempt != call.attempt
        and other.key != call.key
        and other.wording.target == call.wording.target
        and (
            outcome.says_the_same(other.outcome)
            or (outcome.sketch and call.wording.prose and outcome.overlap(other.outcome) >= 0.7)
        )
        and likeness(call, other) >= needed
        for other in history.calls[-10:]
    )


def judge(call: Call, history: History, limits: Limits, just_refused: bool) -> Finding | None:
    twin = history.latest(call.key)
    if twin and history.forgotten(twin):
        return None
    findings = _unchanged(call, history, limits), _stalled(call, history, limits, just_refused)
    return max(filter(None, findings), key=lambda finding: finding.refuse, default=None)


def _unchanged(call: Call, history: History, limits: Limits) -> Finding | None:
    """The same call, with the same result each time and no progress since."""
    twins = [other for other in history.calls if other.key == call.key and other.outcome]
    if not twins or (last := twins[-1]).unchanged + 1 < limits.max_repeats:
        return None
    if any(other.yielded in _PROGRESS and other.attempt > last.attempt for other in history.calls):
        return None
    shown = [(twin, 1.0) for twin in twins[-last.unchanged :]]
    return Finding("unchanged_result", last.unchanged >= limits.max_repeats, shown, last.unchanged)


def _stalled(call: Call, history: History, limits: Limits, just_refused: bool) -> Finding | None:
    score, stale = stall_score(history)
    if score < limits.stall - 1:
        return None
    if not _continues(call, stale, history, just_refused):
        return None
    points: dict[str, float] = {}
    for other in stale:
        points[_PATTERNS[other.yielded]] = points.get(_PATTERNS[other.yielded], 0) + EFFECT[other.yielded][1]
    pattern = max(points, key=points.__getitem__)
    return Finding(
        pattern,
        score >= limits.stall,
        [(other, likeness(call, other)) for other in stale],
        len(stale),
        score,
        limits.stall,
    )


def stall_score(history: History) -> tuple[float, list[Call]]:
    """The score, and the calls that make it up. A parallel batch counts once, as its most useful call."""
    attempts: dict[int, Call] = {}
    for call in history.calls:
        if call.yielded:
            rival = attempts.setdefault(call.attempt, call)
            if rival is not call and EFFECT[call.yielded] < EFFECT[rival.yielded]:
                attempts[call.attempt] = call
    score, weight, stale = 0.0, 1.0, []
    for call in reversed(attempts.values()):
        kept, added = EFFECT[call.yielded]
        if added:
            score += weight * added
            stale.append(call)
        weight *= kept
        if weight < 0.1:
            break
    return score, stale[::-1]


def _continues(call: Call, stale: list[Call], history: History, just_refused: bool) -> bool:
    """Whether a proposed call is more of the same, rather than a change of course."""
    if history.latest(call.key) or P["any"] == 1:
        return True
    tries = [other for other in stale if other.tool == call.tool and _PATTERNS[other.yielded] != "cycle"]
    if P["any"] == 2:
        return bool(tries)
    if any(_related(call, other) for other in tries):
        return True
    return len(tries) >= 3 and not just_refused and not _related(tries[-1], tries[-2])


def _related(one: Call, other: Call) -> bool:
    if one.form == other.form:
        return True
    if not one.wording or not other.wording:
        return False
    first, second = set(unpack(one.wording.echo)), set(unpack(other.wording.echo))
    return len(first & second) >= _RELATED * len(first | second)
