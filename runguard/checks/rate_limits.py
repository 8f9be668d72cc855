"""A rate limit is a wait, and not a failure. This finds how long it is, for every check that must know."""

import re

from msgspec import Struct

from runguard.checks.base import Reply, Turn
from runguard.common.times import seconds_to_wait
from runguard.wire import Result, digest, label

MOST_WAITS = 8  # in a row; a limit that outlasts them is a failure
_LONGEST_WAIT_SECONDS = 86_400
_LONGEST_BACKOFF_SECONDS = 30
_TOOLS_KEPT = 8
_CALLS_KEPT = 32
_READ_CHARACTERS = 2000
_NOTICE_CHARACTERS = 600  # a longer result that is not flagged may only be about rate limits
_LIMITED = re.compile(
    r"too ?many ?requests|throttl(?:ed|ing)|resource[ _]exhausted|rate[ _-]?limit(?:ed|[ _]?error)"
    r"|rate[ _-]?limits?[\w ]{0,12}?(?:exceeded|reached|hit)|(?:exceeded|reached|hit)[\w ]{1,24}rate[ _-]?limit"
    r"|(?:status|code|error|http(?:/[\d.]{1,3})?)\W{1,4}429\b"
)
_TOLD = re.compile(
    r"(?:retry[ _-]?(?:after|in|delay)|try again (?:in|after)|wait)[_-]?(ms|millis)?(?:seconds?)?\W{0,6}?"
    r"(?:(\w{3}, \d\d \w{3} \d{4} [\d:]{8} gmt)|((?:\d{1,9}(?:\.\d{1,9})? ?(?:ms|[hms])?[a-z]{0,11}){1,3}))"
)
_AMOUNT = re.compile(r"([\d.]+) ?(ms|milli|[hm])?")
_SECONDS = {"ms": 0.001, "milli": 0.001, "m": 60, "h": 3600}


def backoff_seconds(failures: int) -> int:
    return min(1 << min(failures, 5), _LONGEST_BACKOFF_SECONDS)


def is_rate_limit(result: Result) -> bool:
    """A 429, or another failure that names its wait. Where there is no status, the text decides."""
    if result.status_code:
        return result.status_code == 429 or (result.status_code >= 400 and result.retry_after is not None)
    if result.retry_after is not None:
        return True
    if len(result.text) > _NOTICE_CHARACTERS and not (result.error or result.http_error):
        return False
    text = result.text[:_READ_CHARACTERS].lower()
    is_likely = "429" in text or "limit" in text or "many" in text or "thrott" in text or "exhaust" in text
    return is_likely and _LIMITED.search(text) is not None


def _seconds_told(result: Result, now: float) -> float | None:
    if result.retry_after is not None and (seconds := seconds_to_wait(result.retry_after, now)) is not None:
        return seconds
    if not (told := _TOLD.search(result.text[:_READ_CHARACTERS].lower())):
        return None
    in_ms, date, amounts = told.groups()
    if date:
        return seconds_to_wait(date, now)
    parts = _AMOUNT.findall(amounts)
    return sum((seconds_to_wait(n, now) or 0) * _SECONDS.get("ms" if in_ms else unit, 1) for n, unit in parts)


class Wait(Struct, array_like=True):
    """The rate limits that one service has answered with since it last worked."""

    answers: int = 0
    rounds: int = 0  # parallel calls are one round
    seconds: float = 0
    until: float = 0
    noted_at: float = 0
    noted_by: str = ""  # the id of the step

    @property
    def is_endless(self) -> bool:
        return self.rounds > MOST_WAITS

    def note(self, reply: Reply, turn: Turn) -> None:
        called_at = reply.called_at or turn.now
        if called_at >= self.noted_at and turn.id != self.noted_by:
            self.rounds, self.seconds, self.until = self.rounds + 1, 0, 0
        self.answers, self.noted_at, self.noted_by = self.answers + 1, turn.now, turn.id
        # It counts from the call, since a result is often reported only after the wait, with the next call.
        told = _seconds_told(reply.result, called_at)
        seconds = backoff_seconds(self.rounds) if told is None else min(told, _LONGEST_WAIT_SECONDS)
        self.seconds, self.until = max(self.seconds, seconds), max(self.until, called_at + seconds)


class _TurnedAway(Struct, array_like=True):
    wait: Wait
    numbers: list[int]


class TurnedAwayCalls(Struct, array_like=True):
    """The calls that met a rate limit, by tool. Once it has been waited out, they were no attempts."""

    by_tool: dict[int, _TurnedAway] = {}

    def note(self, turn: Turn) -> None:
        for reply in turn.replies:
            if reply.number is None or reply.result.never_ran:
                continue
            if is_rate_limit(reply.result):
                tool = _short(reply.tool)
                calls = self.by_tool[tool] = self.by_tool.pop(tool, _TurnedAway(Wait(), []))
                calls.wait.note(reply, turn)
                calls.numbers = [*calls.numbers[1 - _CALLS_KEPT :], reply.number]
                if len(self.by_tool) > _TOOLS_KEPT:
                    del self.by_tool[next(iter(self.by_tool))]
            elif self.by_tool and (earlier := self.by_tool.get(_short(reply.tool))):
                earlier.wait.rounds = 0
                if not earlier.numbers:
                    del self.by_tool[_short(reply.tool)]

    def take_waited_out(self, turn: Turn) -> list[int]:
        """The numbers of those whose tool is now called again, and not too soon."""
        numbers: list[int] = []
        for call in turn.step.calls if self.by_tool else ():
            calls = self.by_tool.get(_short(call.tool))
            if calls and turn.now >= calls.wait.until and not calls.wait.is_endless:
                numbers += calls.numbers
                calls.numbers = []
        return numbers


def _short(tool: str | None) -> int:
    return digest(label(tool or "")) >> 32
