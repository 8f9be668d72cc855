"""How an app's own policy and its account's make the one that is in force."""

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from runguard.checks import installed_checks
from runguard.policy import GeneralSettings, Policy, PolicyError

_MODES = ("enforce", "shadow", "off")  # the strictest first


def inherit(account: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Both are valid documents. An app's value replaces the account's, except that maps join name by name."""
    checks = installed_checks()
    joined = _join(GeneralSettings, account, own)
    for name in checks.keys() & account.keys() & own.keys():
        joined[name] = _join(checks[name].Settings, account[name], own[name])
    return joined


def app_policy(account: Policy, own: Policy) -> Policy:
    """What an app would have in force. Raises PolicyError if `own` cannot be an app's policy in this account."""
    for setting in own.document.get("budget", {}):
        if is_account_only("budget", setting):
            raise PolicyError(
                f"budget.{setting}",
                "only the account's policy may set it. Set it at /api/account/policy, or limit this app with "
                f"budget.{setting.replace('account_', 'app_', 1)}",
            )
    policy = Policy(inherit(account.document, own.document))
    is_laxer = _MODES.index(policy.budget.mode) > _MODES.index(account.budget.mode)
    if is_laxer and account.budget.caps("account"):
        raise PolicyError(
            "budget.mode",
            f"the mode {policy.budget.mode} would free the app from the account's limits. Remove budget.mode "
            'from the app\'s policy, and lift its own limits with "unlimited" if need be',
        )
    return policy


def is_account_only(section: str, setting: str) -> bool:
    return section == "budget" and setting.startswith("account_")


def is_map(model: type[BaseModel], setting: str) -> bool:
    annotation = model.model_fields[setting].annotation if setting in model.model_fields else None
    return any((get_origin(kind) or kind) is dict for kind in (annotation, *get_args(annotation)))


def _join(model: type[BaseModel], below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    joined = dict(below)
    for name, value in above.items():
        lower = below.get(name)
        is_joined = isinstance(lower, dict) and isinstance(value, dict) and is_map(model, name)
        joined[name] = {**below[name], **value} if is_joined else value
    return joined
