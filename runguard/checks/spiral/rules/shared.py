"""In a run that many clients share, only one call that is repeated quickly with one result is a loop.

The other rules add up different calls, and would refuse one client for the misses of others.
"""

from runguard.checks.spiral.rules import unchanged_result, waiting
from runguard.checks.spiral.settings import Limits, SpiralSettings
from runguard.checks.spiral.state import Call, Finding, SpiralState

_SECONDS_PER_REPEAT = 30  # slower repeats are assumed to come from different clients


def judge(
    call: Call, state: SpiralState, now: float, settings: SpiralSettings, limits: Limits
) -> Finding | None:
    if call.polling_since is not None:
        finding = waiting.judge(call, state, now, settings, limits.max_repeats)
    else:
        finding = unchanged_result.judge(call, state, limits) if call.closest == 1 else None
    if finding is None or not (latest := finding.calls[-limits.max_repeats :]):
        return None
    return finding if now - latest[0][0].at < _SECONDS_PER_REPEAT * len(latest) else None
