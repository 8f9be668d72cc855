"""The recent calls of a run, as hashes and numbers only."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec

from runguard.checks.spiral.arguments import Wording, moves_on, similarity
from runguard.checks.spiral.results import Outcome

MAX_CALLS = 36
_RESULTS_LAG = 3  # attempts
_UNRELATED = 0.2
WORDED_CALLS = 10  # only the latest calls keep their words


class Yield(IntEnum):
    """What a call's result added to the run."""

    PENDING = 0
    NEW = 1
    CHANGED = 2  # the same call as before, and another result
    FAILED_AGAIN = 3  # a reworded call, and bad news of another kind
    ACKNOWLEDGED = 4  # new work, answered like other work
    EXCUSED = 5  # a re-read after a compaction, a passing check after new work, or a scan that finds nothing
    GAP = 6  # a miss in a list of ids, or in a list that also has hits
    REVISIT = 7  # the same call and result, with progress in between
    MISS = 8  # the next subject of one question, and nothing again
    DEAD_END = 9  # another attempt, and the same bad news
    NO_EFFECT = 10  # the same call and result, after changes that were meant to alter it
    REWORDED = 11  # the same question in other words, and the same answer
    REPEAT = 12  # the same call and result, with no progress in between
    WALL = 13  # the same bad news from several tools
    RETRY = 14  # a repeat of a call that brought bad news
    WALL_AGAIN = 15  # that wall once more, with only a number or a name changed


PROGRESS = frozenset({Yield.NEW, Yield.CHANGED, Yield.FAILED_AGAIN, Yield.ACKNOWLEDGED, Yield.EXCUSED})


class Call(msgspec.Struct, array_like=True, gc=False):
    number: int
    attempt: int  # shared by the calls of a parallel batch
    tool: str
    key: int
    form: int
    wording: Wording | None
    size: int = 1  # above 1, this entry stands for a whole large batch
    fresh: bool = True  # going by its arguments
    closest: float = 0  # its similarity to the latest call like it
    asked: int = 1  # identical calls so far with nothing fresh in between
    outcome: Outcome | None = None
    yielded: Yield = Yield.PENDING
    unchanged: int = 1  # identical calls and results so far with no progress in between
    polling_since: float | None = None


class History(msgspec.Struct, array_like=True):
    calls: list[Call] = []
    attempts: int = 0
    last_result: int | None = None  # the count of attempts when a result last came in
    proposals: list[
        int
    ] = []  # the keys proposed since an action was last allowed; all but the last were refused
    context_peaks: dict[int, int] = {}  # by agent
    compacted: int = 0  # the count of attempts at the last compaction

    def has_results(self) -> bool:
        """Whether results are coming in. If they dry up, arguments decide again."""
        return self.last_result is not None and self.attempts - self.last_result < _RESULTS_LAG

    def numbered(self, number: int | None) -> Call | None:
        for call in reversed(self.calls):
            if number is not None and call.number <= number:
                return call if number < call.number + call.size else None
        return None

    def latest(self, key: int) -> Call | None:
        for call in reversed(self.calls):
            if call.key == key:
                return call
        return None

    def attempts_backwards(self) -> Iterator[list[Call]]:
        return (list(calls) for _, calls in groupby(reversed(self.calls), attrgetter("attempt")))

    def forgotten(self, call: Call) -> bool:
        """Whether a compaction may have taken this call's result out of the agent's context."""
        return call.attempt <= self.compacted

    def add(self, calls: list[Call]) -> None:
        self.attempts += 1
        self.calls += calls
        del self.calls[:-MAX_CALLS]
        for old in self.calls[-WORDED_CALLS - len(calls) : -WORDED_CALLS]:
            old.wording = None
            if old.outcome:
                old.outcome.sketch = b""


class Finding(NamedTuple):
    pattern: str
    refuse: bool
    calls: list[tuple[Call, float]]  # each with its similarity to the proposed call
    count: int
    score: float | None = None
    limit: float | None = None


def likeness(one: Call, other: Call) -> float:
    """Jaccard similarity, or 0 for calls to different tools or about different things."""
    if one.key == other.key:
        return 1.0
    if one.tool != other.tool or not one.wording or not other.wording:
        return 0.0
    if one.wording.target != other.wording.target:
        return 0.0
    score = similarity(one.wording, other.wording)
    return 0.0 if score < _UNRELATED or moves_on(one.wording, other.wording) else score
