"""The installed checks: five built in, and any from the `runguard.checks` entry-point group."""

from functools import cache
from importlib.metadata import entry_points

from runguard.checks.base import PASS, SKIP, AnyCheck, Check, CheckSettings, Limit, Reply, Turn, Verdict
from runguard.checks.budget import Budget
from runguard.checks.context import Context
from runguard.checks.delegation import Delegation
from runguard.checks.http_failure import HttpFailure
from runguard.checks.spiral import Spiral

__all__ = [
    "PASS",
    "SKIP",
    "Check",
    "CheckSettings",
    "Limit",
    "PluginError",
    "Reply",
    "Turn",
    "Verdict",
    "installed_checks",
]

ENTRY_POINT_GROUP = "runguard.checks"


class PluginError(Exception):
    """A package's check cannot be used."""


@cache
def installed_checks() -> dict[str, AnyCheck]:
    """Every check by name, in the order in which their trips take precedence."""
    built_in: list[AnyCheck] = [Spiral(), Delegation(), Budget(), Context(), HttpFailure()]
    checks = {check.name: check for check in built_in}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            check = entry.load()()
            if not isinstance(check, Check):
                raise TypeError("it is not a subclass of runguard.checks.Check")
            if check.name in checks:
                raise ValueError(f"the name {check.name!r} is taken")
            check.Settings(), check.State()
        except Exception as error:
            raise PluginError(f"The check {entry.value} cannot be loaded: {error}") from error
        checks[check.name] = check
    return checks
