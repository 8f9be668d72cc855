"""A poll may repeat while it waits, but not for ever.

A call is a poll if `polling_tools` names its tool, or if its last result said that the work is under way.
"""

from runguard.checks.spiral.settings import SpiralSettings
from runguard.checks.spiral.state import Call, Finding, ResultNovelty, SpiralState

_WARN_AT = 0.8


def resume(call: Call, twin: Call, state: SpiralState, now: float) -> None:
    """Continue the wait of the earlier identical call, unless the run has done other work since."""
    if call.polling_since is None:
        if not (twin.outcome and twin.outcome.waiting):
            return
        call.polling_since, call.polls = now, 3  # waiting is first detected at the third call
    if twin.polling_since is None:
        return
    call.closest = 1.0
    for other in state.after(twin.attempt):
        is_new = other.novelty is ResultNovelty.NEW if other.outcome else other.fresh
        if is_new and other.polling_since is None:
            return
    call.polling_since = twin.polling_since
    if call.polls:
        call.polls = twin.polls + 1


def assess(call: Call, state: SpiralState, now: float) -> None:
    """A changed result starts the wait afresh."""
    call.novelty = ResultNovelty.ACKNOWLEDGED
    twins = list(state.with_key(call.key))
    earlier = [other.outcome for other in twins if other.outcome and other.number != call.number]
    if call.outcome and earlier and not any(map(call.outcome.repeats, earlier)):
        twins[0].polling_since, twins[0].polls = now, min(call.polls, 1)
        if call.polls:
            call.novelty = ResultNovelty.CHANGED


def judge(
    call: Call, state: SpiralState, now: float, settings: SpiralSettings, repeats: int
) -> Finding | None:
    minutes = 0 if call.polling_since is None else (now - call.polling_since) / 60
    longest = settings.max_polling_minutes
    if minutes < longest * _WARN_AT and call.polls <= repeats:
        return None
    twins = [(other, 1.0) for other in state.with_key(call.key)][2::-1]
    most = max(settings.max_polls, repeats)
    if call.polls > most:
        return Finding("too_many_polls", True, twins, call.polls - 1, call.polls - 1, most)
    if minutes < longest * _WARN_AT:
        return Finding("waiting", False, twins, call.polls - 1, call.polls - 1, most)
    return Finding("polling", minutes > longest, twins, round(minutes), minutes, longest)
