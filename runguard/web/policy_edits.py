"""What a policy, or a patch, as someone sends it makes of the stored policy. Mistakes raise PolicyError or ApiError."""

from collections.abc import Collection
from typing import Any

from runguard.accounts.inheritance import app_policy
from runguard.accounts.key_cache import App
from runguard.accounts.policy_changes import Document, merge_patch
from runguard.checks import installed_checks
from runguard.common.bodies.lenient_json import parse_embedded
from runguard.common.masking.stand_ins import with_stand_ins_within
from runguard.policy import GeneralSettings, Policy, PolicyError, no_such_setting
from runguard.routing import ROUTING
from runguard.web.errors import invalid
from runguard.web.lenient import snake_case, tidy_policy


def read_policy(sent: Document, app: App) -> Policy:
    """What the app would have in force with `sent` as its own policy."""
    try:
        policy = app_policy(app.account.policy, Policy(tidy_policy(sent)))
        policy.refuse_new_conflicts(app.policy)
    except PolicyError as error:
        raise invalid(error.field, error.problem) from None
    return policy


def replaced(sent: Document) -> Document:
    nulls = {snake_case(name) for name, value in sent.items() if value is None}
    return {name: None for name in ROUTING if name in nulls} | Policy(tidy_policy(sent)).document


def patched(sent: Document, stored: Document) -> Document:
    """What the patch does not name stays as it is, even the settings of a plug-in that this server lacks."""
    checks = installed_checks()
    patch = {snake_case(name): value for name, value in sent.items()}
    for name in checks.keys() & patch.keys():
        if isinstance(section := parse_embedded(patch[name]), dict):
            tidy = {snake_case(setting): parse_embedded(value) for setting, value in section.items()}
            patch[name] = with_stand_ins_within(tidy)
            _refuse_unknown(tidy, [*checks[name].Settings.model_fields, *stored.get(name, ())], f"{name}.")
    _refuse_unknown(patch, [*checks, *GeneralSettings.model_fields, *stored], "")
    named = merge_patch({name: stored[name] for name in patch if name in stored}, patch)
    kept = {name: value for name, value in stored.items() if name not in patch}
    return dict.fromkeys(ROUTING) | kept | Policy(tidy_policy(named)).document


def _refuse_unknown(patch: dict[str, Any], known: Collection[str], section: str) -> None:
    """A misspelt null would remove nothing, and no later check would see it."""
    for name in patch:
        if name not in known:
            raise PolicyError(section + name[:80], no_such_setting(name, dict.fromkeys(known)))
