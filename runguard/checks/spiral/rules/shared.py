"""In a run that many clients share, only one call that is repeated quickly with one result is a loop.

The other rules add up different calls, and would refuse one client for the misses of others.
"""

from msgspec.structs import replace

from runguard.checks.spiral.rules import unchanged_result, waiting
from runguard.checks.spiral.settings import Limits, SpiralSettings
from runguard.checks.spiral.state import Call, Finding, SpiralState

_SECONDS_PER_REPEAT = 30  # slower repeats are assumed to come from different clients
_SECONDS_PER_GOOD_ANSWER = 10


def judge(
    call: Call, state: SpiralState, now: float, settings: SpiralSettings, limits: Limits
) -> Finding | None:
    if call.polling_since is not None:
        finding = waiting.judge(call, state, now, settings, limits.max_repeats)
    else:
        finding = unchanged_result.judge(call, state, limits) if call.closest == 1 else None
        if finding and _is_answered_question(call, finding):
            return _beyond_a_crowd(finding, now, settings.max_polls)
    if finding is None or not (latest := finding.calls[-limits.max_repeats :]):
        return None
    return finding if now - latest[0][0].at < _SECONDS_PER_REPEAT * len(latest) else None


def _is_answered_question(call: Call, finding: Finding) -> bool:
    outcome = finding.calls[-1][0].outcome
    return not (outcome and outcome.is_bad) and not (call.wording and call.wording.is_write)


def _beyond_a_crowd(finding: Finding, now: float, most: int) -> Finding | None:
    """Many callers may ask one question and get its answer, so it may repeat as often as a poll may."""
    is_quick = now - finding.calls[0][0].at < _SECONDS_PER_GOOD_ANSWER * len(finding.calls)
    if not is_quick or finding.count + 1 < most:
        return None
    return replace(finding, refuse=finding.refuse and finding.count >= most)
