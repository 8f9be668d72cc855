"""The recent calls of a run, as hashes and numbers only."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import chain, groupby, takewhile
from operator import attrgetter

import msgspec

from runguard.checks.rate_limits import TurnedAwayCalls
from runguard.checks.spiral.fingerprint.calls import Wording, moves_on, similarity
from runguard.checks.spiral.fingerprint.novelty import Seen
from runguard.checks.spiral.fingerprint.results import ResultFingerprint
from runguard.checks.spiral.fingerprint.standing import Tally

MAX_CALLS = 36
_RESULTS_LAG = 3  # attempts
_UNRELATED = 0.2
_attempt_of = attrgetter("attempt")


class ResultNovelty(IntEnum):
    """How much a call's result added to the run. The numbers are stored, so do not change them."""

    PENDING = 0
    NEW = 1
    CHANGED = 2  # the same call as before, and another result
    ACKNOWLEDGED = 4  # a new call, with a routine answer
    EXCUSED = 5  # a re-read after a compaction, a passing check after new work, or a scan that finds nothing
    GAP = 6  # a miss in a list of ids, or in a list that also has hits
    REVISIT = 7  # the same call and result, with progress in between
    MISS = 8  # the same query for another subject, again with no result
    DEAD_END = 9  # another attempt, and nothing new
    REWORDED = 11  # the same question in other words, and the same answer
    REPEAT = 12  # the same call and result, with no progress in between
    WALL = 13  # a failure that persists after an edit, a rewording or a change of tool


PROGRESS = frozenset(
    {ResultNovelty.NEW, ResultNovelty.CHANGED, ResultNovelty.ACKNOWLEDGED, ResultNovelty.EXCUSED}
)


class Ground(IntEnum):
    """How a call on an old subject stands to the earlier ones. The numbers are stored too."""

    ASKED_AGAIN = 0  # the same call, and a result that it has had
    OTHER_PART = 1  # another range or page, with other text
    NEAR_COPY = 2  # another call, and nearly a recent result
    CHANGED = 3  # the same call, and another result


class Call(msgspec.Struct, array_like=True, gc=False):
    number: int
    attempt: int  # shared by the calls of a parallel batch
    tool: str
    key: int
    form: int
    wording: Wording | None
    outcome: ResultFingerprint | None = None
    novelty: ResultNovelty = ResultNovelty.PENDING
    closest: float = 0.0  # its similarity to the latest call like it
    fresh: bool = True  # whether the call is new, judged by its arguments alone
    asked: int = 1  # identical calls so far with nothing fresh in between
    unchanged: int = 1  # identical calls and results so far with no progress in between
    size: int = 1  # above 1, this entry stands for a whole large batch
    polling_since: float | None = None
    polls: int = 0  # polls in this wait; 0 for tools in `polling_tools`
    new_subject: bool = True  # whether the run had never asked about this, in any range or page
    at: int = 0  # when it was made; kept only in a shared run
    gain: int = 100  # the percentage of its result that was new; measured only on old ground
    ground: Ground = Ground.ASKED_AGAIN
    sample: bytes = b""  # of its result's shingles, to compare with the next few results


class Watch(msgspec.Struct, array_like=True, gc=False):
    """A stretch of a run in which only pictures have changed."""

    marks: list[int] = []  # of its few calls, each with the text of its result
    pictures: int = 0
    attempt: int = 0  # of the latest picture
    since_picture: int = 0  # results of other work
    phrases: bytes = b""  # that the model has said beside the calls
    remarks: int = 0  # in a row, with no new phrase


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Call).decode


class SpiralState(msgspec.Struct, array_like=True):
    """The state is decoded for every request, so older calls stay packed until a rule reaches them."""

    recent: list[Call] = []
    packed: list[bytes] = []
    attempts: int = 0
    last_result: int | None = None  # the count of attempts when a result last came in
    last_stale: int | None = None  # the count of attempts when a result last raised the stall score
    proposals: list[int] = []  # keys proposed since the last allowed action; all but the last were refused
    context_peaks: dict[int, int] = {}  # by agent
    compacted: int = 0  # the count of attempts at the last compaction
    seen: Seen = msgspec.field(default_factory=Seen)
    watch: Watch | None = None
    turned_away: TurnedAwayCalls = msgspec.field(default_factory=TurnedAwayCalls)
    shingles: Seen = msgspec.field(default_factory=Seen)  # of the results on old ground
    header: Tally = msgspec.field(default_factory=Tally)
    footer: Tally = msgspec.field(default_factory=Tally)

    def has_results(self) -> bool:
        """Whether results were reported recently. If not, calls are judged by their arguments."""
        return self.last_result is not None and self.attempts - self.last_result < _RESULTS_LAG

    def forgotten(self, call: Call) -> bool:
        """Whether a compaction may have taken this call's result out of the agent's context."""
        return call.attempt <= self.compacted

    def backwards(self) -> Iterator[Call]:
        return chain(reversed(self.recent), map(_decode, reversed(self.packed)))

    def attempts_backwards(self) -> Iterator[list[Call]]:
        return (list(calls) for _, calls in groupby(self.backwards(), _attempt_of))

    def after(self, attempt: int) -> list[Call]:
        """The calls of later attempts, latest first."""
        return list(takewhile(lambda call: call.attempt > attempt, self.backwards()))

    def with_key(self, key: int) -> Iterator[Call]:
        """Identical calls, latest first."""
        return (call for call in self._holding(key, key) if call.key == key)

    def latest(self, key: int) -> Call | None:
        return next(self.with_key(key), None)

    def with_result(self, exact: int, loose: int) -> Iterator[Call]:
        """Calls whose result has this exact hash, or this steady hash or gist, latest first."""
        for call in self._holding(exact, loose):
            if (seen := call.outcome) and (seen.exact == exact or seen.gist == loose or seen.steady == loose):
                yield call

    def may_know(self, mark: int) -> bool:
        """A quick test for a call's key or a result's exact hash. Only "no" is certain."""
        for call in self.recent:
            if call.key == mark or (call.outcome and call.outcome.exact == mark):
                return True
        return b"".join(self.packed).find(mark.to_bytes(4)) >= 0

    def _holding(self, one: int, other: int) -> Iterator[Call]:
        # A hash has its top bit set, so it always packs to these four bytes. Search for them without decoding.
        yield from reversed(self.recent)
        first, second, everything = one.to_bytes(4), other.to_bytes(4), b"".join(self.packed)
        if everything.find(first) >= 0 or everything.find(second) >= 0:
            for call in reversed(self.packed):
                if call.find(first) >= 0 or call.find(second) >= 0:
                    yield _decode(call)

    def reopen(self, number: int) -> Call | None:
        """The call of that number, unpacked together with all later calls so that they can be changed."""
        recent = self.recent
        if recent and recent[-1].number == number:
            return recent[-1]
        while self.packed and recent[0].number > number:
            recent.insert(0, _decode(self.packed.pop()))
        for call in reversed(recent):
            if call.number <= number:
                return call if number < call.number + call.size else None
        return None

    def withdraw(self, numbers: list[int], with_pauses: bool = False) -> None:
        """Forget calls that were no attempts. A pause is a later call that brought nothing, such as a `sleep`."""
        first = min(numbers)
        self.reopen(first)
        self.recent = [
            call
            for call in self.recent
            if not any(call.number <= number < call.number + call.size for number in numbers)
            and not (with_pauses and call.number > first and call.outcome and call.novelty not in PROGRESS)
        ]
        if self.packed and not self.recent:
            self.recent = [_decode(self.packed.pop())]

    def add(self, calls: list[Call], keep_open: int) -> None:
        """Add one attempt. Older calls are packed without their words; the last two batches stay unpacked."""
        keep_open = max(keep_open, 2 * len(calls))
        self.attempts += 1
        for call in calls:
            if call.wording:
                call.new_subject = self.seen.learn([call.wording.subject.to_bytes(4)]) > 0
        self.recent += calls
        while len(self.recent) > keep_open:
            old = self.recent.pop(0)
            old.wording, old.sample = None, b""
            if old.outcome:
                old.outcome.sketch = b""
            self.packed.append(_encode(old))
        del self.packed[: len(self.recent) - MAX_CALLS]


class Finding(msgspec.Struct, frozen=True):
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
