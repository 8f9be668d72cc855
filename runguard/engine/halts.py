"""A halt ends when its owner eases the setting behind it. The run's next step is then judged afresh.

Only the owner's settings count. A request's `overrides` and a door's defaults neither end a halt nor keep it.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from pydantic import ValidationError

from runguard.checks.base import CheckSettings
from runguard.checks.spiral.settings import SpiralSettings, names_tool
from runguard.common.money import UNLIMITED, plain
from runguard.engine.session import Halt, Run
from runguard.policy import Policy


class Rules(NamedTuple):
    """What an app's owner has set for one customer's steps."""

    policy: Policy
    own_caps: Mapping[str, Decimal] = {}  # the customer's, by the setting that each replaces

    def limit(self, check: str, setting: str) -> Decimal:
        value = self.own_caps.get(setting, getattr(self.policy.settings[check], setting))
        return UNLIMITED if value is None else Decimal(str(value))


def note_grounds(halt: Halt, evidence: Mapping[str, object], rules: Rules) -> None:
    """Keep the limit that the trip names, or else all that is set for its check."""
    settings, named = rules.policy.settings[halt.reason], evidence.get("limit")
    halt.settings = settings.model_dump(mode="json", exclude_unset=True)
    if isinstance(named, str) and isinstance(getattr(settings, named, ""), int | float | Decimal | None):
        halt.limit = named, plain(rules.limit(halt.reason, named))
        halt.settings = {name: value for name, value in halt.settings.items() if name == named}


def lift_eased_halt(run: Run, rules: Rules) -> None:
    if run.halt is not None and _is_eased(run.halt, rules):
        run.lift_halt()


def _is_eased(halt: Halt, rules: Rules) -> bool:
    if (settings := rules.policy.settings.get(halt.reason)) is None:
        return False  # another server has the plug-in
    if settings.mode != "enforce":
        return True
    if halt.settings is None:
        return False
    if halt.limit is not None:
        name, then = halt.limit
        # Through some doors, a limit that nobody has set only warns.
        was_removed = name in halt.settings and name not in settings.model_fields_set
        return was_removed or rules.limit(halt.reason, name) > Decimal(then)
    try:
        before = type(settings).model_validate(halt.settings)
    except ValidationError:  # the check has other settings since an upgrade
        return False
    names = type(settings).model_fields.keys() - CheckSettings.model_fields.keys()
    return any(_lets_more_pass(name, before, settings, halt.tool or "") for name in names)


def _lets_more_pass(name: str, before: CheckSettings, now: CheckSettings, tool: str) -> bool:
    old, new = getattr(before, name), getattr(now, name)
    if isinstance(now, SpiralSettings) and name in now.exemptions:
        return names_tool(new, tool) and not names_tool(old, tool)
    return old != new and not before.is_tightened(name, now)
