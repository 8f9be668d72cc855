"""The rules that need only arguments."""

from itertools import combinations

from runguard.checks.spiral.fingerprint.calls import Wording, similarity
from runguard.checks.spiral.fingerprint.text import unpack
from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import Call, Finding, SpiralState, likeness

_TOPIC_CALLS = 4
_VARIANT = 0.5  # a call this alike is no progress, even where it does not count as a pair
_KNOWN_SHARE = 0.6


def compare(call: Call, state: SpiralState, limits: Limits) -> None:
    """Fill in how a proposed call stands to those before it."""
    twin = state.latest(call.key) if state.may_know(call.key) else None
    if twin is None:
        for previous in reversed(state.recent):
            if previous.tool == call.tool:
                call.closest = likeness(call, previous)
                break
        call.fresh = call.closest < limits.threshold
        return
    call.closest = 1
    call.fresh = state.forgotten(twin)
    if not any(other.fresh for other in state.after(twin.attempt)):
        call.asked = twin.asked + (not call.fresh)


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    warning = None
    is_variant = not call.fresh or call.closest >= _VARIANT
    for rule in (_repeated, _similar, _rephrased, _retraced) if is_variant else (_rephrased,):
        finding = rule(call, state, limits)
        if finding and finding.refuse:
            return finding
        warning = warning or finding
    return warning


def _repeated(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    """The same call again and again, directly or as part of a cycle."""
    if call.fresh or call.asked < max(2, limits.identical_calls - 1):
        return None
    refuse = call.asked >= limits.identical_calls
    twins = list(state.with_key(call.key))[call.asked - 2 :: -1]
    since = state.after(twins[0].attempt - 1)[::-1]
    if {other.attempt for other in since} == {twin.attempt for twin in twins}:
        return Finding("identical_calls", refuse, [(twin, 1.0) for twin in twins], call.asked)
    return Finding("cycle", refuse, [(other, likeness(call, other)) for other in since], call.asked)


def _similar(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    """The Jaccard window, over the tool's calls since the run last did something new."""
    if (twin := state.latest(call.key)) and state.forgotten(twin):
        return None
    window: list[tuple[Call, float]] = []
    variant = min(limits.threshold, _VARIANT)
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


def _rephrased(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    """Questions that share a topic, and for the rest shuffle words that were used before."""
    if not call.wording or not state.recent or not (last := state.recent[-1].wording):
        return None
    if set(unpack(call.wording.words)).isdisjoint(unpack(last.words)):
        return None
    questions = _questions(call, state)
    if len(questions) < _TOPIC_CALLS - 1:
        return None
    texts = [set(unpack(wording.words)) for _, wording in questions]
    topic = set.intersection(*texts[:_TOPIC_CALLS])
    # One word in common is weaker evidence of a topic, so it takes one more question.
    needed = _TOPIC_CALLS + (len(topic) < 2)
    if not topic or len(questions) < needed - 1:
        return None
    refuse = len(questions) >= needed
    newest = texts[: 1 + refuse]
    known = [text & set().union(*texts[i + 1 :]) for i, text in enumerate(newest)]
    if len(known[0]) < _KNOWN_SHARE * len(texts[0]) or sum(map(len, known)) < _KNOWN_SHARE * sum(
        map(len, newest)
    ):
        return None
    recycled = set().union(*known) - topic
    latest = [other for other, _ in questions[:_TOPIC_CALLS]]
    if len(recycled) < 2 * refuse or len({other.key for other in latest}) < 3:
        return None
    pairs = [likeness(*pair) > 0 for pair in combinations(latest, 2)]
    if 3 * sum(pairs) < 2 * len(pairs):
        return None  # a grid of subjects and aspects reuses its words too, but in fixed places
    scores = [(other, similarity(questions[0][1], wording)) for other, wording in questions[1:_TOPIC_CALLS]]
    return Finding("rephrasing", refuse, scores[::-1], len(latest))


def _questions(call: Call, state: SpiralState) -> list[tuple[Call, Wording]]:
    """The call and the unbroken series of short questions before it, latest first."""
    questions: list[tuple[Call, Wording]] = []
    for other in (call, *reversed(state.recent)):
        wording = other.wording
        if not wording or not wording.is_prose or not wording.words:
            break
        if questions and (
            wording.target != questions[0][1].target or other.attempt == questions[-1][0].attempt
        ):
            break
        questions.append((other, wording))
    return questions


def _retraced(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    """Going over old calls, in any order or in a long cycle, with nothing new since they were last made."""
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
