"""A change that lets a refused step through, and the raises of limits that it needs for that."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from runguard.accounts.inheritance import is_account_only
from runguard.common.money import ZERO, plain
from runguard.dashboard.rendering import money
from runguard.dashboard.wording import quoted, setting_title
from runguard.engine.halts import Rules
from runguard.guard.counters import OWN_CAPS
from runguard.guard.dry_run import DryRun, PassedLimit
from runguard.policy import Policy, PolicyError
from runguard.wire import digest

_MOST_ROUNDS = 8  # a check may name its limits one at a time


class Remedy(NamedTuple):
    label: str = ""
    effect: str = ""
    settings: Mapping[str, Mapping[str, Any]] = {}  # new values in the app's policy, by check
    account_budget: Mapping[str, Any] = {}  # new values in the account's
    own_caps: Mapping[str, Decimal] = {}  # the customer's new caps, by the setting that each replaces
    add_usd: Decimal = ZERO  # to the session's budget

    @property
    def name(self) -> str:
        """It covers the amounts, so that a button from an outdated page does nothing."""
        return f"{digest(self.label + self.effect):x}"

    def applied_to(self, rules: Rules) -> Rules:
        """Raises PolicyError."""
        document = dict(rules.policy.document)
        for check, values in (*self.settings.items(), ("budget", self.account_budget)):
            document[check] = {**document.get(check, {}), **values}
        return Rules(Policy(document), {**rules.own_caps, **self.own_caps})


class Raises:
    """Raises limits until the engine lets the step through."""

    def __init__(self, dry_run: DryRun, remedy: Remedy, for_customer_alone: bool) -> None:
        self._dry_run, self._remedy = dry_run, remedy
        self._for_customer_alone = for_customer_alone and dry_run.customer_id is not None
        self._values: dict[tuple[str, str], Decimal] = {}  # by check and setting
        self._add_usd = ZERO

    def cover(self, limits: Iterable[PassedLimit]) -> None:
        """Raise those of a trip's limits that are no higher than they were, where that has any effect."""
        in_force = self._dry_run.in_force(self._dry_run.rules)
        for passed in limits:
            if in_force.limit(passed.check, passed.setting) <= passed.limit:
                self._raise(passed)

    def let_through(self) -> bool:
        """False if no raise can."""
        for _ in range(_MOST_ROUNDS):
            rules = self.remedy.applied_to(self._dry_run.rules)
            if not (limits := [*self._dry_run.passed_limits(rules, self._add_usd)]):
                return True
            if not all(self._raise(passed) or self._add_budget(passed) for passed in limits):
                break
        return False

    def _raise(self, passed: PassedLimit) -> bool:
        dry_run, key = self._dry_run, (passed.check, passed.setting)
        earlier = dict(self._values)
        self._values[key] = _raised(dry_run.rules.limit(*key), passed.needed)
        try:
            if dry_run.in_force(self.remedy.applied_to(dry_run.rules)).limit(*key) > passed.needed:
                return True
        except PolicyError:
            pass  # past the largest value that the setting takes
        self._values = earlier
        return False

    def _add_budget(self, passed: PassedLimit) -> bool:
        """It comes on top of a budget that the request sets itself."""
        if may_add := passed.setting == "max_usd" and self._dry_run.live is not None:
            self._add_usd += _raised(passed.limit, passed.needed) - passed.limit
        return may_add

    @property
    def remedy(self) -> Remedy:
        base = self._remedy
        settings = {check: dict(values) for check, values in base.settings.items()}
        account_budget: dict[str, Any] = {}
        own_caps: dict[str, Decimal] = {}
        amounts, changes = [], []
        for (check, setting), value in self._values.items():
            if setting in OWN_CAPS and self._for_customer_alone:
                own_caps[setting] = value
                continue
            home = account_budget if is_account_only(check, setting) else settings.setdefault(check, {})
            home[setting] = plain(value)
            amounts.append(money(value) if setting.endswith("_usd") else f"{value.normalize():,f}")
            changes.append(f"{setting_title(setting)} becomes {amounts[-1]}")
        deeds, effects = [base.label], [base.effect]
        if own_caps:
            caps = (
                f"{'caps' if len(own_caps) > 1 else 'cap'} to {' and '.join(map(money, own_caps.values()))}"
            )
            deeds.append(f"raise this customer's {caps}")
            customer = quoted(self._dry_run.customer_id or "")
            effects.append(f"{customer} gets a cap of their own. Other customers keep theirs.")
        elif amounts:
            deeds.append(
                f"raise the {len(amounts)} limits" if amounts[1:] else f"raise the limit to {amounts[0]}"
            )
        if changes:
            effects.append(
                f"{' and '.join(changes)}, for the whole {'account' if account_budget else 'app'}."
            )
        if self._add_usd:
            deeds.append(f"add {money(self._add_usd)} to this session's budget")
            effects.append("The request sets its own budget, so other sessions get no more.")
        label, effect = ", and ".join(filter(None, deeds)), " ".join(filter(None, effects))
        return Remedy(
            label[:1].upper() + label[1:], effect, settings, account_budget, own_caps, self._add_usd
        )


def _raised(current: Decimal, needed: Decimal) -> Decimal:
    """Twice the limit, or the next multiple of it that the run would have fitted in."""
    step = current or Decimal(1)
    return step * max(2, math.floor(needed / step) + 1)
