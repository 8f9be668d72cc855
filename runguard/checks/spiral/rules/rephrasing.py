"""Finds repeated questions on one topic that mostly reuse earlier words."""

from itertools import combinations

from runguard.checks.spiral.fingerprint.calls import Wording, similarity
from runguard.checks.spiral.fingerprint.text import unpack
from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import Call, Finding, SpiralState, likeness

_TOPIC_CALLS = 4
_KNOWN_SHARE = 0.6


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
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
