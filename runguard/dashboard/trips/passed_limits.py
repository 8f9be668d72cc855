"""The limits that a trip's step exceeded, and how far each must be raised to allow it."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from runguard.accounts.cap_cache import Caps
from runguard.dashboard.rendering import money
from runguard.engine.timeline import Entry
from runguard.policy import Policy

OWN_CAPS = {"customer_daily_usd": "daily_usd", "customer_monthly_usd": "monthly_usd"}
_MONEY_NEEDED = ("spent_usd", "held_usd", "reserve_usd")
# For each check and limit, the field of the evidence and figures that holds the measured value.
_MEASURES = {
    "budget": {"max_tokens": "tokens", "max_calls": "call_count"},
    "context": {"max_tokens": "tokens", "max_compactions": "compactions"},
    "delegation": {"max_total": "total", "max_per_worker": "worker_total", "max_minutes": "minutes"},
}


class Raise(NamedTuple):
    check: str
    setting: str
    value: Decimal

    @property
    def shown(self) -> str:
        return money(self.value) if self.setting.endswith("_usd") else f"{self.value.normalize():,f}"


def raises(trip: Mapping[str, Any], step: Entry | None, policy: Policy, own_caps: Caps) -> list[Raise]:
    """List the raises needed. Skip limits that have changed since, or that the request overrode."""
    check, evidence = trip["reason"], trip["evidence"]
    if check not in _MEASURES:
        return []
    named = (_named(check, part, policy, own_caps) for part in (evidence, *evidence.get("also", ())))
    found = [limit for limit in named if limit is not None]
    if step is not None and not trip["shadow"]:
        found += _unnamed(check, evidence, step, policy)
    return found


def _named(check: str, evidence: Mapping[str, Any], policy: Policy, own_caps: Caps) -> Raise | None:
    setting = str(evidence.get("limit"))
    own = getattr(own_caps, OWN_CAPS[setting]) if setting in OWN_CAPS else None
    if (current := getattr(policy.settings[check], setting, None) if own is None else own) is None:
        return None
    current = _amount(current)
    if setting.endswith("_usd"):
        added = _amount(evidence.get("added_usd", 0))
        needed = sum(_amount(evidence.get(name, 0)) for name in _MONEY_NEEDED) - added
        is_same = current + added == _amount(evidence["max_usd"])
    else:
        needed = _amount(evidence[_MEASURES[check][setting]])
        is_same = current == _amount(evidence[setting]) if setting in evidence else needed > current
    return Raise(check, setting, _raised(current, needed)) if is_same else None


def _unnamed(tripped: str, evidence: Mapping[str, Any], step: Entry, policy: Policy) -> Iterator[Raise]:
    """A trip names one limit of one check. Find the other exceeded limits in the step's figures."""
    advisory = step.replay_details.advisory if step.replay_details else ()
    for check in ("context", "delegation"):
        settings = policy.settings[check]
        if settings.mode != "enforce" or check in step.warned:
            continue
        seen = evidence if check == tripped else step.figures.get(check, {})
        for setting, measure in _MEASURES[check].items():
            # Filling in a limit that only warns would make it refuse.
            only_warns = check in advisory and setting not in settings.model_fields_set
            if only_warns or measure not in seen or setting == seen.get("limit"):
                continue
            current, needed = _amount(getattr(settings, setting)), _amount(seen[measure])
            if needed > current or (needed == current and setting == "max_tokens"):
                yield Raise(check, setting, _raised(current, needed))


def _raised(current: Decimal, needed: Decimal) -> Decimal:
    """Twice the limit, or the next multiple of it that the run would have fitted in."""
    step = current or Decimal(1)
    return step * max(2, math.floor(needed / step) + 1)


def _amount(value: Any) -> Decimal:
    return Decimal(str(value))
