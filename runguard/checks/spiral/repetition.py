"""The rules that need only arguments."""

from itertools import combinations

from runguard.checks.spiral.arguments import moves_on, similarity
from runguard.checks.spiral.history import Call, Finding, History
from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.text import unpack

_TOPIC_CALLS = 4
P = dict(keep=0.7, cover=0.6)


def likeness(one: Call, other: Call) -> float:
    """Jaccard similarity, or 0 for calls to different tools or about different things."""
    if one.key == other.key:
        return 1.0
    if one.tool != other.tool or not one.wording or not other.wording:
        return 0.0
    if one.wording.target != other.wording.target:
        return 0.0
    score = similarity(one.wording, other.wording)
    return 0.0 if score < 0.2 or moves_on(one.wording, other.wording) else score


def compare(call: Call, history: History, limits: Limits) -> None:
    """Fill in how a proposed call stands to those before it."""
    twin = history.latest(call.key)
    if twin is None:
        previous = next((other for other in reversed(history.calls) if other.tool == call.tool), None)
        call.closest = likeness(call, previous) if previous else 0
        call.fresh = call.closest < limits.threshold
        return
    call.closest = 1
    call.fresh = history.forgotten(twin)
    if not any(other.fresh and other.attempt > twin.attempt for other in history.calls):
        call.asked = twin.asked + (not call.fresh)


def judge(call: Call, history: History, limits: Limits) -> Finding | None:
    findings = (rule(call, history, limits) for rule in (_repeated, _similar, _rephrased, _retraced))
    return max(filter(None, findings), key=lambda finding: finding.refuse, default=None)


def _repeated(call: Call, history: History, limits: Limits) -> Finding | None:
    """The same call again and again, directly or as part of a cycle."""
    if call.fresh or call.asked < max(2, limits.identical_calls - 1):
        return None
    twins = [other for other in history.calls if other.key == call.key][1 - call.asked :]
    if twins[-1].attempt == history.attempts:
        return Finding(
            "identical_calls", call.asked >= limits.identical_calls, [(t, 1.0) for t in twins], call.asked
        )
    cycle = [(other, likeness(call, other)) for other in history.calls if other.number >= twins[0].number]
    return Finding("cycle", call.asked >= limits.identical_calls, cycle, call.asked)


def _similar(call: Call, history: History, limits: Limits) -> Finding | None:
    """The Jaccard window, over the tool's calls since the run last did something new."""
    if call.fresh:
        return None
    window: list[Call] = []
    for other in reversed(history.calls):
        score = likeness(call, other)
        if len(window) == limits.window - 1 or (
            other.fresh and score < limits.threshold and not _beside(other, window)
        ):
            break
        if other.tool == call.tool and not _beside(other, window):
            window.append(other)
    pairs = sum(likeness(*pair) >= limits.threshold for pair in combinations([call, *window], 2))
    if pairs < limits.min_pairs:
        return None
    return Finding(
        "similar_calls", True, [(other, likeness(call, other)) for other in reversed(window)], pairs
    )


def _beside(call: Call, window: list[Call]) -> bool:
    return bool(window) and window[-1].attempt == call.attempt


def _rephrased(call: Call, history: History, limits: Limits) -> Finding | None:
    """Questions on one topic that shuffle the same few words."""
    if not call.wording or not call.wording.prose:
        return None
    recent = [call]
    for other in reversed(history.calls):
        if not other.wording or not other.wording.prose or other.attempt == recent[-1].attempt:
            break
        if other.wording.target != call.wording.target:
            break
        recent.append(other)
    if len(recent) < _TOPIC_CALLS:
        return None
    texts = [set(unpack(other.wording.words)) for other in recent if other.wording]
    topic = set.intersection(*texts[:_TOPIC_CALLS])
    if len(topic) < 2 or not any(likeness(call, other) for other in recent[1:_TOPIC_CALLS]):
        return None
    recycled = set()
    for i in range(2):
        known = texts[i] & set().union(*texts[i + 1 :])
        if len(known) < P["cover"] * len(texts[i]):
            return None
        recycled |= known - topic
    alike = sum(likeness(*pair) > 0 for pair in combinations(recent[:_TOPIC_CALLS], 2))
    if len(recycled) < 2 or alike < 4 or len({c.key for c in recent[:_TOPIC_CALLS]}) < 3:
        return None
    scores = [
        (other, similarity(call.wording, other.wording))
        for other in recent[_TOPIC_CALLS - 1 : 0 : -1]
        if other.wording
    ]
    return Finding("rephrasing", True, scores, _TOPIC_CALLS)


def _retraced(call: Call, history: History, limits: Limits) -> Finding | None:
    """Mostly calls that were made before, in any order."""
    if call.fresh:
        return None
    score, weight, stale, attempt = 1.0, 1.0, [], 0
    for other in reversed(history.calls):
        if other.attempt != attempt:
            attempt = other.attempt
            if other.fresh:
                weight *= P["keep"]
            else:
                score += weight
                stale.append((other, likeness(call, other)))
    if score < limits.retraced - 1:
        return None
    return Finding("cycle", score >= limits.retraced, stale[::-1], len(stale), score, limits.retraced)
