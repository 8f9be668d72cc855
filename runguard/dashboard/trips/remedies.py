"""Changes that would allow the step that tripped. One is offered only if it works for that step as it was sent."""

import glob
from collections.abc import Iterator, Mapping
from typing import Any

from runguard.checks.http_failure import HttpFailureSettings
from runguard.checks.spiral.rules.chat import CHAT_TURN
from runguard.checks.spiral.settings import SpiralSettings, names_tool
from runguard.dashboard.runs.timeline_rows import TimelineTable
from runguard.dashboard.trips.raises import Raises, Remedy
from runguard.dashboard.wording import check_title, quoted
from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.guard.dry_run import DryRun, passed_limits
from runguard.policy import Policy, PolicyError

_COOLDOWN_SECONDS = 60


def remedies(trip: Mapping[str, Any], table: TimelineTable, dry_run: DryRun) -> list[Remedy]:
    """The smallest change first. Each also raises the limits that would refuse the step next."""
    check, policy = trip["reason"], dry_run.rules.policy
    limits = [*passed_limits(check, trip["evidence"])]
    drafts = [Raises(dry_run, Remedy(), for_customer_alone) for for_customer_alone in (True, False) if limits]
    for draft in drafts:
        draft.cover(limits)
    changes = (change for change in _changes(trip, table, policy) if _holds(change, dry_run))
    drafts += [Raises(dry_run, change, for_customer_alone=True) for change in changes]
    is_recent = dry_run.live is not None or dry_run.now - trip["at"].timestamp() < SESSION_IDLE_SECONDS
    may_come_again = is_recent and not trip["shadow"]
    found = (draft.remedy for draft in drafts if not may_come_again or draft.let_through())
    return [*{remedy.name: remedy for remedy in found if remedy.label}.values()]


def overridden(trip: Mapping[str, Any], dry_run: DryRun) -> list[str]:
    """The settings of the trip's check for which its request has values of its own."""
    check, sent = trip["reason"], dry_run.step.overrides or {}
    return [f"{check}.{setting}" for setting in sent.get(check) or () if setting not in ("mode", "required")]


def _holds(change: Remedy, dry_run: DryRun) -> bool:
    """Whether it makes a valid policy, and the request's `overrides` do not undo it."""
    try:
        rules = change.applied_to(dry_run.rules)
    except PolicyError:
        return False
    wanted, in_force = rules.policy.settings, dry_run.in_force(rules).policy.settings
    return all(
        getattr(in_force[check], setting) == getattr(wanted[check], setting)
        for check, values in change.settings.items()
        for setting in values
    )


def _changes(trip: Mapping[str, Any], table: TimelineTable, policy: Policy) -> Iterator[Remedy]:
    """Those that are no raise of a limit. One that the policy has already is left out."""
    check = trip["reason"]
    if (settings := policy.settings.get(check)) is None:
        return
    if isinstance(settings, SpiralSettings):
        yield from _for_loop(_tools_of_loop(trip, table), trip["evidence"], settings)
    elif isinstance(settings, HttpFailureSettings):
        yield from _for_circuit(trip["evidence"], settings)
    if settings.mode == "enforce" and not (check == "budget" and policy.budget.caps("account")):
        effect = f"The {check_title(check)} check will record trips and refuse nothing."
        if trip["observed"]:
            effect += " Its observed trips will page no one."
        yield _setting(check, "mode", "shadow", "Switch to shadow mode", effect)


def _setting(check: str, setting: str, value: Any, label: str, effect: str) -> Remedy:
    return Remedy(label, effect, {check: {setting: value}})


def _tools_of_loop(trip: Mapping[str, Any], table: TimelineTable) -> list[str]:
    """With any one of them left, the loop would be refused at that one."""
    step = table.tripping_step
    in_timeline = [*(row.call for row in table.marked if row.call), *(step.calls if step else ())]
    # The evidence has calls that the timeline has dropped, but shortens long names.
    named = [
        name for call in trip["evidence"].get("calls", ()) if "…" not in (name := call.get("tool") or "")
    ]
    tools = [trip["tool_name"], *(call.tool for call in in_timeline), *named]
    return [*dict.fromkeys(filter(None, tools))]


def _for_loop(tools: list[str], evidence: Mapping[str, Any], settings: SpiralSettings) -> Iterator[Remedy]:
    pattern, minutes = evidence.get("pattern"), settings.max_polling_minutes
    if pattern == "repeated_runs" and settings.most_repeated_runs < (more := 2 * evidence["count"]):
        effect = f"A task may repeat {more:,} times in a row in place of {settings.most_repeated_runs:,}."
        yield _setting("spiral", "max_repeated_runs", more, "Allow more repeats", effect)
    if not (seen := [tool for tool in tools if not names_tool(settings.ignore_tools, tool)]):
        return
    unpolled = [tool for tool in seen if not names_tool(settings.polling_tools, tool)]
    if pattern == "polling" and minutes < evidence["count"] + 1:
        longer = 2 * max(evidence["count"], 1)
        effect = f"Polling tools may wait {longer:,} minutes in place of {minutes:g}."
        yield _setting("spiral", "max_polling_minutes", longer, "Allow longer polling", effect)
    elif unpolled and pattern not in ("repeated_runs", "polling") and CHAT_TURN not in seen:
        effect = (
            f"{_listed(unpolled)} may repeat while waiting, for up to {minutes:g} minutes with no change."
        )
        polled = [*settings.polling_tools, *map(_as_pattern, unpolled)]
        yield _setting("spiral", "polling_tools", polled, "Allow polling", effect)
    names = [*map(_as_pattern, seen)]
    lists = {"ignore_tools": [*settings.ignore_tools, *names]}
    if set(names) & set(settings.polling_tools):
        lists["polling_tools"] = [other for other in settings.polling_tools if other not in names]
    label = f"Exempt these {len(seen)} tools" if seen[1:] else "Exempt this tool"
    yield Remedy(
        label, f"The Spiral check will no longer see {_listed(seen)}. Budgets still apply.", {"spiral": lists}
    )


def _as_pattern(tool: str) -> str:
    return glob.escape(tool) if "*" in tool else tool  # a star in its name must not exempt other tools


def _listed(tools: list[str]) -> str:
    *others, last = map(quoted, tools)
    return f"{', '.join(others)} and {last}" if others else last


def _for_circuit(evidence: Mapping[str, Any], settings: HttpFailureSettings) -> Iterator[Remedy]:
    if settings.cooldown_seconds is None:
        effect = f"A failing service gets one more try every {_COOLDOWN_SECONDS} seconds."
        yield _setting("http_failure", "cooldown_seconds", _COOLDOWN_SECONDS, "Retry after a minute", effect)
    if (status := evidence.get("last_status")) and status not in settings.ignore_statuses:
        effect = f"Status {status} will no longer count as a failure, for any tool."
        ignored = [*settings.ignore_statuses, status]
        yield _setting("http_failure", "ignore_statuses", ignored, f"Ignore status {status}", effect)
