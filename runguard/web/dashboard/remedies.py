"""The changes of policy that would let through what a trip stopped."""

import glob
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from runguard.accounts.customer_caps import Caps
from runguard.checks.base import CheckSettings
from runguard.checks.http_failure import HttpFailureSettings
from runguard.checks.spiral.settings import SpiralSettings, names_tool
from runguard.lib.money import plain
from runguard.policy import Policy
from runguard.web.dashboard.rendering import money
from runguard.web.dashboard.wording import check_title, quoted, setting_title

_COOLDOWN_SECONDS = 60
# For each limit, the fields of a trip's evidence that add up to what the run needed.
_MEASURES = {
    "max_usd": ("spent_usd", "held_usd", "reserve_usd"),
    "app_daily_usd": ("spent_usd", "held_usd", "reserve_usd"),
    "app_monthly_usd": ("spent_usd", "held_usd", "reserve_usd"),
    "customer_daily_usd": ("spent_usd", "held_usd", "reserve_usd"),
    "customer_monthly_usd": ("spent_usd", "held_usd", "reserve_usd"),
    "max_tokens": ("tokens",),
    "max_calls": ("call_count",),
    "max_compactions": ("compactions",),
    "max_total": ("total",),
    "max_per_worker": ("worker_total",),
    "max_minutes": ("minutes",),
}
_OWN_CAPS = {"customer_daily_usd": "daily_usd", "customer_monthly_usd": "monthly_usd"}


class Remedy(NamedTuple):
    setting: str  # of the check that tripped, or of the customer's own caps
    value: Any
    label: str
    effect: str
    customer_id: str | None = None  # if it changes this customer's own caps, and not the policy


def remedies(trip: Mapping[str, Any], policy: Policy, own_caps: Mapping[str, Caps]) -> list[Remedy]:
    """The smallest change first. A change that the policy already has is left out."""
    settings = policy.settings.get(trip["reason"])
    if settings is None:
        return []
    if isinstance(settings, SpiralSettings):
        found = list(_for_loop(trip["tool_name"], trip["evidence"], settings))
    elif isinstance(settings, HttpFailureSettings):
        found = list(_for_circuit(trip["evidence"], settings))
    elif str(trip["evidence"].get("limit")) in _OWN_CAPS and (customer_id := trip["customer_id"]):
        found = list(
            _for_customer(customer_id, own_caps.get(customer_id, Caps()), trip["evidence"], settings)
        )
    else:
        found = list(_for_limit(trip["evidence"], settings))
    if settings.mode == "enforce":
        effect = f"The {check_title(trip['reason'])} check will record trips and refuse nothing."
        found.append(Remedy("mode", "shadow", "Switch to shadow mode", effect))
    return found


def _for_loop(tool: str | None, evidence: Mapping[str, Any], settings: SpiralSettings) -> Iterator[Remedy]:
    if tool is None or names_tool(settings.ignore_tools, tool):
        return
    name = glob.escape(tool) if "*" in tool else tool  # a star in its name must not exempt other tools
    minutes = settings.max_polling_minutes
    if evidence.get("pattern") == "polling" and minutes < evidence["count"] + 1:
        longer = 2 * max(evidence["count"], 1)
        effect = f"Polling tools may wait {longer:,} minutes in place of {minutes:g}."
        yield Remedy("max_polling_minutes", longer, "Allow longer polling", effect)
    elif evidence.get("pattern") != "polling" and not names_tool(settings.polling_tools, tool):
        effect = f"{quoted(tool)} may repeat while it waits, for up to {minutes:g} minutes with no change."
        yield Remedy("polling_tools", [*settings.polling_tools, name], "Allow polling", effect)
    effect = f"The Spiral check will no longer see {quoted(tool)}. Budgets still apply."
    yield Remedy("ignore_tools", [*settings.ignore_tools, name], "Exempt this tool", effect)


def _for_circuit(evidence: Mapping[str, Any], settings: HttpFailureSettings) -> Iterator[Remedy]:
    if settings.cooldown_seconds is None:
        effect = f"A failing service gets one more try every {_COOLDOWN_SECONDS} seconds."
        yield Remedy("cooldown_seconds", _COOLDOWN_SECONDS, "Retry after a minute", effect)
    if (status := evidence.get("last_status")) and status not in settings.ignore_statuses:
        effect = f"Status {status} will no longer count as a failure, for any tool."
        yield Remedy(
            "ignore_statuses", [*settings.ignore_statuses, status], f"Ignore status {status}", effect
        )


def _for_customer(
    customer_id: str, caps: Caps, evidence: Mapping[str, Any], settings: CheckSettings
) -> Iterator[Remedy]:
    limit = evidence["limit"]
    own = getattr(caps, _OWN_CAPS[limit])
    current = getattr(settings, limit) if own is None else own
    if current == _amount(evidence["max_usd"]):
        raised = _raised(current, evidence)
        effect = f"{quoted(customer_id)} gets a cap of their own. Other customers keep theirs."
        label = f"Raise this customer's cap to {money(raised)}"
        yield Remedy(_OWN_CAPS[limit], raised, label, effect, customer_id)
    if own is None:
        yield from _for_limit(evidence, settings)


def _for_limit(evidence: Mapping[str, Any], settings: CheckSettings) -> Iterator[Remedy]:
    setting = str(evidence.get("limit"))
    is_money = setting.endswith("_usd")
    current, tripped_at = getattr(settings, setting, None), evidence.get("max_usd" if is_money else setting)
    # Where the two differ, the policy has changed since or the request set a limit of its own.
    if setting not in _MEASURES or None in (current, tripped_at) or _amount(current) != _amount(tripped_at):
        return
    raised = _raised(_amount(current), evidence)
    shown = money(raised) if is_money else f"{raised.normalize():,f}"
    effect = f"{setting_title(setting)} becomes {shown}, for the whole app."
    yield Remedy(setting, plain(raised), f"Raise the limit to {shown}", effect)


def _raised(current: Decimal, evidence: Mapping[str, Any]) -> Decimal:
    """Twice the limit, or the next multiple of it that the run would have fitted in."""
    needed = sum(_amount(evidence.get(name, 0)) for name in _MEASURES[evidence["limit"]])
    step = current or Decimal(1)
    return step * max(2, math.floor(needed / step) + 1)


def _amount(value: Any) -> Decimal:
    return Decimal(str(value))
