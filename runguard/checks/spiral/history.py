"""The recent calls of a run, as hashes and numbers only."""

from enum import IntEnum
from typing import NamedTuple

import msgspec

from runguard.checks.spiral.arguments import Wording
from runguard.checks.spiral.results import Outcome

MAX_CALLS = 36
_RESULTS_LAG = 3
WORDED_CALLS = 10  # only the latest calls keep their words


class Yield(IntEnum):
    """What a call's result added to the run."""

    PENDING = 0
    NEW = 1
    CHANGED = 2  # the same call as before, and another result
    NEW_SETBACK = 3  # bad news, but not heard before
    ACKNOWLEDGED = 4  # new work, answered like other work
    EXCUSED = 5  # declared polling, a re-read after a compaction, or a passing check after new work
    REVISIT = 6  # the same call and result, with progress in between
    REPEAT = 7  # the same call and result, with none
    REWORDED = 8  # the same question in other words, and the same answer
    DEAD_END = 9  # another attempt, and the same bad news
    NAME_MISS = 10  # the next name in a list, and the same bad news
    ID_MISS = 11  # the next id in a list, and it is not there either
    SAME_PAGE = 12  # another call, and the very same long answer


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
    next_number: int = 1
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
