"""Finds agents whose requests are well formed, and yet would not get them stopped.

Each guard key is judged by itself, so that an agent which is wired up well does not hide another.
"""

from collections.abc import Iterator, Sequence

from runguard.accounts.key_cache import App, Caller
from runguard.accounts.setup.activity import (
    ACCEPTED,
    ANY_CALL,
    ARGUMENTS,
    EMPTY_CALLS,
    FIRST_CALLS,
    LAPSE,
    OBSERVED,
    SESSION_SPEND,
    SPEND_LAPSE_SECONDS,
    UNREPORTED,
    USAGE,
    AppActivity,
)
from runguard.accounts.setup.finding import Finding
from runguard.checks.budget import is_limit
from runguard.common.ids import key_label
from runguard.common.limits import LIMITS
from runguard.common.times import utc

# The first steps after an idle spell may come before their usage does.
_REPORT_WAIT_SECONDS = 600
_REPORT_WAIT_ACTIONS = 3
_EMPTY_CALLS_IN_A_ROW = 10  # of a key that has sent arguments before, since some tools take none
_FIRST_CALLS_IN_A_ROW = 20  # some tasks need just one call
_MONEY_CAPS = ("max_usd", *LIMITS)


def gaps_in_protection(activity: AppActivity, app: App, keys: Sequence[Caller], now: float) -> list[Finding]:
    """`keys` are the app's live guard keys."""
    found = [*_no_spend(activity, app), *_idle_policy(app)]
    enforced = [name for name, settings in app.policy.settings.items() if settings.mode == "enforce"]
    for key in keys:
        if not _is_in_use(own := activity.of_key(key.key_id), activity):
            continue
        of_key = [*_silence(own, activity, app, now), *_unseen_loops(own, app)]
        if own.coverage == "watched" and activity.coverage == "guarded":
            detail = (
                "It sends only spans, so its agent cannot be stopped. Connect that agent another way too. If it "
                "asks with another key already, export its spans with that one."
            )
            of_key.append(Finding("only_watched", "An agent is only watched", detail, own.last_span_at))
        elif enforced and ACCEPTED in own.seen and not _has_input(own, enforced):
            detail = "No request holds input for an enforced check. Start with `tool_name` and `tool_args`."
            of_key.append(Finding("nothing_checked", "Nothing is being checked", detail))
        for finding in of_key:
            finding.key_id = key.key_id
            finding.detail = f"Key {key_label(key.name, key.key_id)}: {finding.detail}"
        found += of_key
    return found


def _is_in_use(own: AppActivity, activity: AppActivity) -> bool:
    """A key that was tried once, or has been replaced, must not be held against the app for ever."""
    if (calls := own.seen.get(ANY_CALL)) is None:
        return False
    return activity.seen_at(ANY_CALL) - calls.last_at <= max(LAPSE.total_seconds(), 1.5 * calls.longest_pause)


def _has_input(own: AppActivity, enforced: Sequence[str]) -> bool:
    inputs = [*enforced, USAGE] if "budget" in enforced else enforced
    return own.seen_at(ACCEPTED) - own.seen_at(*inputs) <= LAPSE.total_seconds()


def _spend_remedy(activity: AppActivity) -> str:
    if activity.coverage == "watched":
        return "Instrument the model's client too, so that its spans arrive with token counts."
    return "Send `usage` after each model call, or call the model through the proxy."


def _no_spend(activity: AppActivity, app: App) -> Iterator[Finding]:
    budget = app.policy.budget
    chosen = (getattr(budget, cap) for cap in budget.model_fields_set.intersection(_MONEY_CAPS))
    is_capped = budget.mode != "off" and any(usd and is_limit(usd) for usd in chosen)
    if is_capped and activity.seen_at("budget", f"{OBSERVED}budget") and USAGE not in activity.seen:
        detail = f"The policy caps money, but nothing counts against that cap. {_spend_remedy(activity)}"
        yield Finding("no_spend", "No spend has been reported", detail, check="budget")


def _silence(own: AppActivity, activity: AppActivity, app: App, now: float) -> Iterator[Finding]:
    """Of a key that works without reporting spend, in an app that has reported some."""
    work = own.streak(UNREPORTED)
    if work is None or app.policy.budget.mode == "off" or USAGE not in activity.seen:
        return
    if work.times < _REPORT_WAIT_ACTIONS and now - work.last_at <= _REPORT_WAIT_SECONDS:
        return
    remedy = _spend_remedy(own)
    if USAGE in own.seen:
        detail = f"It has gone on working since its last report, so its money is not guarded. {remedy}"
        yield Finding(
            "spend_stopped", "Spend reports have stopped", detail, own.last_at(USAGE), check="budget"
        )
    elif work.last_at - own.seen_at(SESSION_SPEND) > SPEND_LAPSE_SECONDS:
        detail = f"It works and reports no spend, so no cap on money can stop its agent. {remedy}"
        yield Finding("no_spend", "A key reports no spend", detail, utc(work.last_at), work.times, "budget")


def _unseen_loops(own: AppActivity, app: App) -> Iterator[Finding]:
    empty, first = own.streak(EMPTY_CALLS), own.streak(FIRST_CALLS)
    is_compared = app.policy.settings["spiral"].mode != "off"
    if is_compared and empty and (ARGUMENTS not in own.seen or empty.times >= _EMPTY_CALLS_IN_A_ROW):
        detail = (
            "Its calls all come with empty `tool_args`, so the spiral check cannot tell a loop from progress. "
            "Send the arguments that the model chose, and check that the variable which holds them exists. "
            "If its tools take none, send any fixed `tool_args_hash`."
        )
        title = "Tool calls have no arguments"
        yield Finding("empty_arguments", title, detail, utc(empty.last_at), empty.times, "spiral")
    if first and first.times >= _FIRST_CALLS_IN_A_ROW:
        detail = (
            "Each of its requests has a new `session_id` or `run_id`, so no check sees more than one step. Keep both "
            "the same for a whole task. If your tasks have just one call, send its result afterwards."
        )
        title = "Every request starts afresh"
        yield Finding("new_sessions", title, detail, utc(first.last_at), first.times, "spiral")


def _idle_policy(app: App) -> Iterator[Finding]:
    modes = {name: settings.mode for name, settings in app.policy.settings.items()}
    if "enforce" not in modes.values():
        detail = "Every check is off or in shadow mode, so no agent is refused. Change that in the policy."
        yield Finding("nothing_enforced", "No check is enforced", detail)
    elif "enforce" not in (modes["spiral"], modes["budget"]):
        detail = (
            "The spiral and budget checks are off or in shadow mode, so an agent may loop and spend without end. "
            "Enforce one of them in the policy."
        )
        yield Finding("nothing_enforced", "Neither loops nor spend are refused", detail)
