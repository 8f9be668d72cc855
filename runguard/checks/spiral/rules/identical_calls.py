"""The same call again and again, directly or as part of a cycle."""

from runguard.checks.spiral.settings import Limits
from runguard.checks.spiral.state import Call, Finding, SpiralState, likeness


def judge(call: Call, state: SpiralState, limits: Limits) -> Finding | None:
    if call.fresh or call.asked < max(2, limits.identical_calls - 1):
        return None
    refuse = call.asked >= limits.identical_calls
    twins = list(state.with_key(call.key))[call.asked - 2 :: -1]
    since = state.after(twins[0].attempt - 1)[::-1]
    if {other.attempt for other in since} == {twin.attempt for twin in twins}:
        return Finding("identical_calls", refuse, [(twin, 1.0) for twin in twins], call.asked)
    return Finding("cycle", refuse, [(other, likeness(call, other)) for other in since], call.asked)
