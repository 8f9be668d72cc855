"""A chat in which nothing new is said any more.

One new phrase, such as an order's number in a template, makes a turn new. So only turns with none are refused,
and a chat that merely has little that is new gets a warning.
"""

from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from runguard.checks.base import PASS, Verdict
from runguard.checks.spiral.fingerprint.text import unpack
from runguard.wire import ChatTurn, Speech

CHAT_TURN = "chat turn"  # what a trip names in place of a tool

_RECENT = 10  # turns
_REPEATS_FORGIVEN = 2  # people do repeat themselves
_REWORDINGS_PER_REPEAT = 3
_LITTLE = 0.07  # as a share of the words in the recent turns
_SAME_VOCABULARY = 0.6
_SHORT_ANSWER = 4  # words
_FEW_MESSAGES = 3
_LONG = 1000  # words, for a message that is only compared whole


class _Novelty(NamedTuple):
    repeated: int  # the latest turns in a row that repeat earlier messages word for word
    is_stale: list[bool]  # for each turn, whether it holds nothing new
    is_fading: bool  # both sides talk alike, and have little that is new


def is_worth_judging(turns: Sequence[ChatTurn]) -> bool:
    """Whether any policy might object. Other turns need no line in the timeline. They come oldest first."""
    return len(turns) > 1 and judge(turns, 1).outcome != "pass"


def judge(turns: Sequence[ChatTurn], max_repeats: int) -> Verdict:
    novelty = _novelty(turns)
    most_repeated, most_stale = max_repeats + _REPEATS_FORGIVEN, max_repeats * _REWORDINGS_PER_REPEAT
    most_stale = max(most_stale, most_repeated)
    recent = novelty.is_stale[-most_stale - 1 :]
    stale = sum(recent) if recent[-1] else 0
    if novelty.repeated >= most_repeated - 1 and (novelty.repeated >= most_repeated or stale < most_stale):
        count = novelty.repeated
        seen = (
            f"In the last {count} turns of this conversation, both sides have only repeated earlier messages."
        )
        return _verdict(count >= most_repeated, seen, {"pattern": "repeated_turns", "count": count})
    if 3 * stale >= 2 * most_stale:
        seen = (
            f"In {stale} of the last {len(recent)} turns of this conversation, both sides have only reworded "
            "earlier messages."
        )
        evidence = {"pattern": "reworded_turns", "count": stale, "turns": len(recent)}
        return _verdict(stale >= most_stale, seen, evidence)
    if novelty.is_fading:
        seen = f"In the last {_RECENT} turns of this conversation, both sides have said little that is new."
        return _verdict(False, seen, {"pattern": "fading_chat", "turns": _RECENT})
    return PASS


def _verdict(refuse: bool, seen: str, evidence: dict[str, object]) -> Verdict:
    message = f"{seen} End it, or say something new."
    return Verdict("trip" if refuse else "warn", message, evidence, tool=CHAT_TURN)


def _novelty(turns: Sequence[ChatTurn]) -> _Novelty:
    model, user = [turn.model for turn in turns[-_RECENT:]], [turn.user for turn in turns[-_RECENT:]]
    # A drill, a game or a classifier draws on a small stock, and its news is which answer meets which question.
    is_drill = _answers(user, model) and _variety(user) > 1 and _variety(model) > _FEW_MESSAGES
    may_reword = not (is_drill or _answers(model, user) or _variety(model) < _FEW_MESSAGES)
    # Where each side only hands the other's words back, neither their order nor a message's time is news.
    is_echo = may_reword and _talk_alike(turns[-2 * _RECENT :])

    messages: set[int] = set()
    pieces: set[int] = set()
    repeated, is_stale, counts = 0, [], []
    for at, turn in enumerate(turns):
        whole = {turn.model.whole, turn.user.whole, turn.work}
        is_repeat = turn in turns[max(at - 2, 0) : at] if is_drill else whole <= messages
        repeated = repeated + 1 if is_repeat else 0
        said = {turn.work, *_pieces(turn.model, is_echo), *_pieces(turn.user, is_echo)}
        new = len(said - pieces)
        is_stale.append(is_repeat or (may_reword and not new))
        counts.append((new, len(said)))
        messages |= whole
        pieces |= said
    new, total = map(sum, zip(*counts[-_RECENT:], strict=True))
    is_working = len({turn.work for turn in turns[-_RECENT:]}) > _FEW_MESSAGES
    return _Novelty(repeated, is_stale, is_echo and not is_working and new <= _LITTLE * total)


def _words(speech: Speech) -> list[int]:
    return unpack(speech.words) or [speech.whole]


def _pieces(speech: Speech, by_word: bool) -> list[int]:
    return unpack(speech.words if by_word else speech.phrases) or [speech.whole]


def _variety(side: list[Speech]) -> int:
    return len({speech.whole for speech in side})


def _answers(side: list[Speech], other: list[Speech]) -> bool:
    """Whether a side gives short answers to what the other says at length."""
    short, long = (median_low(len(speech.words) // 2 or _LONG for speech in each) for each in (side, other))
    return short <= _SHORT_ANSWER and long > 2 * short


def _talk_alike(turns: Sequence[ChatTurn]) -> bool:
    model = {word for turn in turns for word in _words(turn.model)}
    user = {word for turn in turns for word in _words(turn.user)}
    return len(model & user) >= _SAME_VOCABULARY * len(model | user)
