"""Policy changes that would allow the step that tripped."""

import glob
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runguard.accounts.cap_cache import Caps
from runguard.accounts.inheritance import is_account_only
from runguard.checks.http_failure import HttpFailureSettings
from runguard.checks.spiral.rules.chat import CHAT_TURN
from runguard.checks.spiral.settings import SpiralSettings, names_tool
from runguard.common.money import plain
from runguard.dashboard.trips.passed_limits import OWN_CAPS, Raise, raises
from runguard.dashboard.wording import check_title, quoted, setting_title
from runguard.engine.timeline import Entry
from runguard.policy import Policy

_COOLDOWN_SECONDS = 60


class Remedy(NamedTuple):
    name: str  # tells it from the trip's other remedies
    label: str
    effect: str
    settings: Mapping[str, Mapping[str, Any]]  # the policy's new values, by check
    own_caps: Caps | None = None  # the customer's new caps
    account_settings: Mapping[str, Any] = {}  # new values in the budget of the account's policy


def remedies(trip: Mapping[str, Any], step: Entry | None, policy: Policy, own_caps: Caps) -> list[Remedy]:
    """The smallest change first. A change that the policy already has is left out."""
    check = trip["reason"]
    settings = policy.settings.get(check)
    if settings is None:
        return []
    if isinstance(settings, SpiralSettings):
        found = list(_for_loop(trip["tool_name"], trip["evidence"], settings))
    elif isinstance(settings, HttpFailureSettings):
        found = list(_for_circuit(trip["evidence"], settings))
    else:
        found = list(_for_limits(raises(trip, step, policy, own_caps), trip["customer_id"], own_caps))
    if settings.mode == "enforce" and not (check == "budget" and policy.budget.caps("account")):
        effect = f"The {check_title(check)} check will record trips and refuse nothing."
        if trip["observed"]:
            effect += " Its observed trips will page no one."
        found.append(_setting(check, "mode", "shadow", "Switch to shadow mode", effect))
    return found


def _setting(check: str, setting: str, value: Any, label: str, effect: str) -> Remedy:
    return Remedy(setting, label, effect, {check: {setting: value}})


def _for_loop(tool: str | None, evidence: Mapping[str, Any], settings: SpiralSettings) -> Iterator[Remedy]:
    if is_repeat := evidence.get("pattern") == "repeated_runs":
        more = 2 * evidence["count"]
        if settings.most_repeated_runs < more:
            effect = f"A task may repeat {more:,} times in a row in place of {settings.most_repeated_runs:,}."
            yield _setting("spiral", "max_repeated_runs", more, "Allow more repeats", effect)
    if tool is None or names_tool(settings.ignore_tools, tool):
        return
    name = glob.escape(tool) if "*" in tool else tool  # a star in its name must not exempt other tools
    minutes = settings.max_polling_minutes
    if evidence.get("pattern") == "polling" and minutes < evidence["count"] + 1:
        longer = 2 * max(evidence["count"], 1)
        effect = f"Polling tools may wait {longer:,} minutes in place of {minutes:g}."
        yield _setting("spiral", "max_polling_minutes", longer, "Allow longer polling", effect)
    elif (
        not is_repeat
        and evidence.get("pattern") != "polling"
        and not (tool == CHAT_TURN or names_tool(settings.polling_tools, tool))
    ):
        effect = f"{quoted(tool)} may repeat while it waits, for up to {minutes:g} minutes with no change."
        yield _setting("spiral", "polling_tools", [*settings.polling_tools, name], "Allow polling", effect)
    effect = f"The Spiral check will no longer see {quoted(tool)}. Budgets still apply."
    lists = {"ignore_tools": [*settings.ignore_tools, name]}
    if name in settings.polling_tools:
        lists["polling_tools"] = [other for other in settings.polling_tools if other != name]
    yield Remedy("ignore_tools", "Exempt this tool", effect, {"spiral": lists})


def _for_circuit(evidence: Mapping[str, Any], settings: HttpFailureSettings) -> Iterator[Remedy]:
    if settings.cooldown_seconds is None:
        effect = f"A failing service gets one more try every {_COOLDOWN_SECONDS} seconds."
        yield _setting("http_failure", "cooldown_seconds", _COOLDOWN_SECONDS, "Retry after a minute", effect)
    if (status := evidence.get("last_status")) and status not in settings.ignore_statuses:
        effect = f"Status {status} will no longer count as a failure, for any tool."
        ignored = [*settings.ignore_statuses, status]
        yield _setting("http_failure", "ignore_statuses", ignored, f"Ignore status {status}", effect)


def _for_limits(needed: list[Raise], customer_id: str | None, own_caps: Caps) -> Iterator[Remedy]:
    """Each remedy raises all the limits, because any one of them would refuse the step again."""
    of_customer = [limit for limit in needed if limit.setting in OWN_CAPS]
    if of_customer and customer_id:
        caps = own_caps._replace(**{OWN_CAPS[limit.setting]: limit.value for limit in of_customer})
        rest = _in_policy([limit for limit in needed if limit not in of_customer])
        amounts = " and ".join(limit.shown for limit in of_customer)
        label = f"Raise this customer's {'caps' if len(of_customer) > 1 else 'cap'} to {amounts}"
        effect = f"{quoted(customer_id)} gets a cap of their own. Other customers keep theirs. {rest.effect}"
        yield Remedy(
            OWN_CAPS[of_customer[0].setting],
            label,
            effect.strip(),
            rest.settings,
            caps,
            rest.account_settings,
        )
    if needed and all(getattr(own_caps, OWN_CAPS[limit.setting]) is None for limit in of_customer):
        yield _in_policy(needed)


def _in_policy(needed: list[Raise]) -> Remedy:
    settings: dict[str, dict[str, Any]] = {}
    of_account: dict[str, Any] = {}
    for limit in needed:
        is_accounts = is_account_only(limit.check, limit.setting)
        (of_account if is_accounts else settings.setdefault(limit.check, {}))[limit.setting] = plain(
            limit.value
        )
    changes = " and ".join(f"{setting_title(limit.setting)} becomes {limit.shown}" for limit in needed)
    label = f"Raise the limit to {needed[0].shown}" if len(needed) == 1 else f"Raise the {len(needed)} limits"
    name = ",".join(limit.setting for limit in needed)
    return Remedy(
        name,
        label,
        changes and f"{changes}, for the whole {'account' if of_account else 'app'}.",
        settings,
        None,
        of_account,
    )
