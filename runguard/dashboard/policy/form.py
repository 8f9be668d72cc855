"""The policy as a form, generated from the settings models, and the form as a policy."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from runguard.accounts.inheritance import app_policy, inherit, is_account_only, is_map
from runguard.checks import installed_checks
from runguard.common.bodies.lenient_json import JsonError, parse_json
from runguard.common.limits import LIMITS
from runguard.dashboard.frame.edits import same_text
from runguard.policy import GeneralSettings, Policy, PolicyError
from runguard.routing import ROUTING

GENERAL = ""  # the section of the top-level settings

Kind = Literal["choice", "switch", "number", "text", "names", "numbers", "json"]
_UNSET: Any = object()


@dataclass(frozen=True, eq=False)
class Setting:
    section: str
    name: str
    kind: Kind
    default: Any  # as a JSON value
    description: str
    choices: tuple[Any, ...]
    is_map: bool  # an app's entries join the account's

    @property
    def path(self) -> str:
        return f"{self.section}.{self.name}" if self.section else self.name

    @property
    def is_text_field(self) -> bool:
        """A text field is empty unless the policy sets it, so typing the default value stores that value."""
        return self.kind not in ("choice", "switch")

    @property
    def is_account_only(self) -> bool:
        return is_account_only(self.section, self.name)

    @property
    def scope(self) -> str:
        """Of a limit with a period, or else empty."""
        return LIMITS[self.name].scope.name if self.section == "budget" and self.name in LIMITS else ""

    def text(self, value: Any) -> str:
        if self.kind == "switch":
            return "on" if value else ""
        if value is None:
            return ""
        if self.kind in ("names", "numbers"):
            return ("\n" if self.kind == "names" else ", ").join(map(str, value))
        if self.kind == "json":
            return json.dumps(value, ensure_ascii=False)
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

    def stored(self, document: Mapping[str, Any]) -> Any:
        return (document.get(self.section, {}) if self.section else document).get(self.name, _UNSET)

    def is_set_in(self, document: Mapping[str, Any]) -> bool:
        return self.stored(document) is not _UNSET

    def fallback(self, inherited: Mapping[str, Any]) -> Any:
        """Its value where the policy does not set it."""
        return self.stored(inherited) if self.is_set_in(inherited) else self.default

    def shown(self, document: Mapping[str, Any], inherited: Mapping[str, Any]) -> str:
        if (value := self.stored(document)) is not _UNSET:
            return self.text(value)
        return "" if self.is_text_field else self.text(self.fallback(inherited))

    def parse(self, text: str, before: Any) -> Any:
        if self.kind == "switch":
            return bool(text)
        if self.kind == "choice":
            return next((choice for choice in self.choices if str(choice) == text), text)
        if self.kind == "numbers":
            return re.findall(r"[^\s,]+", text)
        if self.kind == "names":  # commas separate too, except in a name that is stored with one
            kept = before if isinstance(before, list) else []
            parts = (
                part for line in text.split("\n") for part in ([line] if line in kept else line.split(","))
            )
            return [part.strip() for part in parts if part.strip()]
        return parse_json(text) if self.kind == "json" else text


@cache
def sections() -> dict[str, list[Setting]]:
    defaults = Policy().effective
    checks = {
        name: _settings(name, check.Settings, defaults[name]) for name, check in installed_checks().items()
    }
    return checks | {GENERAL: _settings(GENERAL, GeneralSettings, defaults)}


def to_form(document: Mapping[str, Any], account: Policy | None = None) -> dict[str, str]:
    """`account` is the policy that an app inherits. The account's own form has none."""
    inherited = account.document if account else {}
    return {setting.path: setting.shown(document, inherited) for setting in _editable(account)}


def with_routing(form: Mapping[str, str], before: Mapping[str, Any]) -> dict[str, str]:
    """The form, with the routing fields that it lacks as they are. Only an emptied field removes its setting."""
    return {path: text for path, text in to_form(before).items() if path in ROUTING} | dict(form)


def from_form(
    form: Mapping[str, str], before: Mapping[str, Any], account: Policy | None = None
) -> tuple[Policy, dict[str, str]]:
    """Return the policy without its invalid settings, and an error for each of those by its path."""
    inherited = account.document if account else {}
    values: dict[Setting, Any] = {}
    problems = {}
    for setting in _editable(account):
        text, stored = form.get(setting.path, "").replace("\r\n", "\n"), setting.stored(before)
        try:
            if same_text(text, setting.shown(before, inherited)):
                values[setting] = stored
            elif text != setting.shown({}, inherited) and (text.strip() or setting.kind == "switch"):
                values[setting] = setting.parse(text.strip(), stored)
        except JsonError as error:
            problems[setting.path] = f"This is not valid JSON: {error}"
    values = {setting: value for setting, value in values.items() if value is not _UNSET}
    while True:
        try:
            policy = Policy(_document(values))
            in_force = app_policy(account, policy) if account else policy
            if not problems:  # a wrong setting has fallen back to its default, which may be what conflicts
                in_force.refuse_new_conflicts(Policy.from_stored(inherit(inherited, before))[0])
            return policy, problems
        except PolicyError as error:
            # An error from a validator that compares several settings names only their section.
            wrong = [s for s in values if _is_about(error, s)] or list(values)
            if not wrong:  # what the app inherits cannot stand without a setting that was emptied
                return Policy(), problems | saving_problem(error)
            problems[wrong[0].path] = _problem(wrong[0], error)
            values = {setting: value for setting, value in values.items() if setting not in wrong}


def saving_problem(error: PolicyError) -> dict[str, str]:
    """As `from_form` would report it, for an error that only saving finds."""
    setting = next(setting for setting in _editable(None) if _is_about(error, setting))
    return {setting.path: _problem(setting, error)}


def _editable(account: Policy | None) -> list[Setting]:
    every = (setting for section in sections().values() for setting in section)
    return [setting for setting in every if account is None or not setting.is_account_only]


def _is_about(error: PolicyError, setting: Setting) -> bool:
    return f"{error.field}.".startswith(f"{setting.path}.") or setting.section == error.field


def _problem(setting: Setting, error: PolicyError) -> str:
    inner = error.field.removeprefix(setting.path).lstrip(".") if setting.kind == "json" else ""
    problem = _in_plain_words(error.problem)
    return f"{inner}: {problem}" if inner else problem[:1].upper() + problem[1:]


def _in_plain_words(problem: str) -> str:
    if "valid integer" in problem:
        return "It must be a whole number"
    if re.search("valid (number|decimal)", problem):
        return "It must be a number such as 0.25"
    return re.sub(r"^(?:Input|String|List) should", "It must", problem)


def _document(values: Mapping[Setting, Any]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for setting, value in values.items():
        (document.setdefault(setting.section, {}) if setting.section else document)[setting.name] = value
    return document


def _settings(section: str, model: type[BaseModel], defaults: Mapping[str, Any]) -> list[Setting]:
    schemas = model.model_json_schema(by_alias=False)["properties"]
    settings = []
    for name, field in model.model_fields.items():
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        kind = "choice" if choices else _kind(schemas[name])
        default, description = defaults.get(name), field.description or ""
        settings.append(Setting(section, name, kind, default, description, choices, is_map(model, name)))
    return settings


def _kind(schema: Mapping[str, Any]) -> Kind:
    first = schema.get("anyOf", [schema])[0]
    match first.get("type"), first.get("items", {}).get("type"):
        case "boolean", _:
            return "switch"
        case "integer" | "number", _:
            return "number"
        case "string", _:
            return "text"
        case "array", "string":
            return "names"
        case "array", "integer" | "number":
            return "numbers"
    return "json"
