"""The rules that need only arguments."""

from runguard.checks.spiral.rules import identical_calls, jaccard_window, rephrasing, retracing
from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import Call, Finding, SpiralState, likeness

_RULES = (identical_calls.judge, jaccard_window.judge, rephrasing.judge, retracing.judge)


def compare(call: Call, state: SpiralState, limits: Limits) -> None:
    """Compare a proposed call with earlier ones, and set its `closest`, `fresh` and `asked`."""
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
    is_variant = not call.fresh or call.closest >= jaccard_window.VARIANT
    for rule in _RULES if is_variant else (rephrasing.judge,):
        finding = rule(call, state, limits)
        if finding and finding.refuse:
            return finding
        warning = warning or finding
    return warning
