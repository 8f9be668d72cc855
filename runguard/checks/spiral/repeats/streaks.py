"""What an app remembers of a task's latest runs. It holds hashes and RunGuard's own ids, and no text."""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from runguard.checks.spiral.fingerprint.text import pack, unpack
from runguard.wire import Ending

SLOTS = 1 << 16  # for each app
_STREAKS_IN_A_SLOT = 4
_RUNS_LISTED = 12
_CODES_KNOWN = 384
_FIRST_PAUSE_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 3600
_RUN_SECONDS = 180  # that a streak is kept for beyond its patience, so that the next run can end
# How soon the next run must begin to continue a streak. Work that comes back later is on a schedule.
_PATIENCE = {Ending.IDLE: 20, Ending.FED: 300, Ending.EMPTY: 300}
_USUAL_PATIENCE = 2 * 3600
_RETRY_SECONDS = 30


class Lap(Struct, array_like=True, gc=False):
    """One run of a task, and how it has ended so far."""

    attempt: int
    run: str  # its epoch, by which the history knows it
    session: int
    at: float
    ending: Ending
    weight: float
    is_new: bool  # it met something that the earlier runs had not


class Streak(Struct, array_like=True):
    task: int
    customer: int
    id: int
    last_at: float = 0  # of the latest bad ending
    patience: float = _USUAL_PATIENCE
    serial: int = 0  # rises with each counted run, so that runs which overlap count once
    laps: list[Lap] = []
    earlier: tuple[float, int] = (0, 0)  # the score and count of the laps that are no longer listed
    known: bytes = b""  # codes of what its runs have met
    path: int = 0  # the calls of the latest run
    clock: int | None = None  # the time of day that its prompt stated
    until: float = 0  # no run may go before this
    pauses: int = 0
    refused_in: int = 0  # the session that has its trip
    # Where a run writes to what woke it.
    said: bytes = b""
    receipt: bytes = b""
    woken_by: int = 0

    @property
    def expires(self) -> float:
        return max(self.last_at, self.until) + self.patience + _RUN_SECONDS

    def is_continued(self, at: float, clock: int | None = None) -> bool:
        """Whether a run that began then, and whose prompt stated that time, follows closely enough."""
        if self.until:
            return at < self.expires
        is_on_schedule = clock is not None and self.clock is not None and abs(clock - self.clock) >= 60
        if is_on_schedule and self.laps and self.laps[-1].ending is Ending.IDLE:
            return False
        return at - self.last_at <= self.patience

    def tally(self, without: int = 0) -> tuple[float, int]:
        """The score since the last success, and how many runs made it."""
        return _tally(self.earlier, (lap for lap in self.laps if lap.attempt != without))

    def add(self, lap: Lap) -> None:
        self.laps.append(lap)
        if lap.ending is not Ending.ANSWERED:
            self.last_at, self.patience = lap.at, _PATIENCE.get(lap.ending, _USUAL_PATIENCE)
            # Runs that stop at a tool may have done their job, unless they are retried at once. The first is
            # not timed, since that would take a write for every round of every healthy run.
            if [each.ending for each in self.laps[-2:]] == [Ending.ABANDONED] * 2:
                self.patience = _RETRY_SECONDS
        if len(self.laps) > _RUNS_LISTED:
            self.earlier = _tally(self.earlier, [self.laps.pop(0)])

    def drop(self, attempt: int) -> None:
        self.laps = [lap for lap in self.laps if lap.attempt != attempt]

    def learn(self, codes: Iterable[int]) -> None:
        self.known = pack([*dict.fromkeys([*codes, *unpack(self.known)])][:_CODES_KNOWN])

    def pause_from(self, now: float) -> float:
        return now + min(_FIRST_PAUSE_SECONDS << min(self.pauses, 8), _LONGEST_PAUSE_SECONDS)

    def pause(self, now: float) -> None:
        self.until, self.pauses = self.pause_from(now), self.pauses + 1

    @property
    def sessions(self) -> set[int]:
        return {self.refused_in, *(lap.session for lap in self.laps)}


def _tally(start: tuple[float, int], laps: Iterable[Lap]) -> tuple[float, int]:
    score, count = start
    for lap in laps:
        if lap.ending is Ending.ANSWERED or (lap.is_new and lap.ending is Ending.IDLE):
            score, count = 0, 0
        elif lap.is_new:
            score, count = score / 2, count // 2
        else:
            score, count = score + lap.weight, count + 1
    return score, count


def worth_keeping(streaks: list[Streak], now: float) -> list[Streak]:
    """A full slot gives up the task that is furthest from a refusal. The latest always gets a place."""
    live = [streak for streak in streaks if streak.expires > now]
    if len(live) > _STREAKS_IN_A_SLOT:
        live.remove(min(live[:-1], key=lambda streak: (streak.tally()[0], streak.last_at)))
    return live


class Tasks(Protocol):
    """An app's streaks, as one decision sees them. `session` and `customer` are hashes of whom it is for."""

    session: int
    customer: int

    def read(self, slot: int) -> list[Streak]: ...

    def edit(self, slot: int) -> list[Streak]:
        """The same list, which is stored with the decision."""
