"""Declared polling may repeat freely, but not for ever."""

from runguard.checks.spiral.state import Call, Finding, SpiralState, Yield

_WARN_AT = 0.8


def resume(call: Call, state: SpiralState) -> None:
    """Carry on the wait of the same call, unless the run has done other work since."""
    twin = state.latest(call.key)
    if twin is None or twin.polling_since is None:
        return
    call.closest = 1.0
    for other in state.after(twin.attempt):
        is_new = other.yielded is Yield.NEW if other.outcome else other.fresh
        if is_new and other.polling_since is None:
            return
    call.polling_since = twin.polling_since


def assess(call: Call, state: SpiralState, now: float) -> None:
    """A changed result starts the wait afresh."""
    call.yielded = Yield.ACKNOWLEDGED
    twins = list(state.with_key(call.key))
    earlier = [other.outcome for other in twins if other.outcome and other.number != call.number]
    if call.outcome and earlier and not any(map(call.outcome.repeats, earlier)):
        twins[0].polling_since = now


def judge(call: Call, state: SpiralState, now: float, max_minutes: float) -> Finding | None:
    minutes = 0 if call.polling_since is None else (now - call.polling_since) / 60
    if minutes < max_minutes * _WARN_AT:
        return None
    twins = [(other, 1.0) for other in state.with_key(call.key)]
    return Finding("polling", minutes > max_minutes, twins[2::-1], round(minutes), minutes, max_minutes)
