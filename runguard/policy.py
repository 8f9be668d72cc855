"""An app's policy: the settings that differ from the defaults, validated against the installed checks."""

import difflib
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from runguard.checks import installed_checks
from runguard.checks.base import AnyCheck, CheckSettings
from runguard.checks.budget import BudgetSettings
from runguard.common.bodies.lenient_json import as_text
from runguard.common.masking.stand_ins import with_stand_ins_within
from runguard.common.typed import Typed
from runguard.routing import keep_routing

_VARIANTS_KEPT = 64
_ModelT = TypeVar("_ModelT", bound=BaseModel)


class PolicyError(ValueError):
    """A setting is wrong. `field` is its dotted name."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


def _base_url(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its message quotes the URL
        is_valid = False
    if not is_valid or not url.isprintable():
        raise ValueError("give a full URL, such as https://api.example.com/v1")
    if parts.username is not None or parts.fragment:
        raise ValueError("leave out any user name, password and fragment")
    return url


BaseUrl = Annotated[str, Field(max_length=2048), AfterValidator(_base_url)]


def _upstream_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise ValueError("name an upstream with up to 64 letters, digits, dots, dashes and underscores")
    return name


UpstreamName = Annotated[str, AfterValidator(_upstream_name)]


def _model_patterns(patterns: Any) -> Any:
    """Also from text with commas. An empty list could mean all models or none."""
    listed = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        return listed
    if len(tidy := [part.strip() for each in listed for part in each.split(",") if part.strip()]) == 0:
        raise ValueError('list at least one pattern, such as "gpt-4o-*", or "*" for any model')
    if any(re.search(r"""[\s"']""", pattern) for pattern in tidy):
        raise ValueError(
            'give a list of patterns with no spaces or quotes in them, such as ["gpt-4o-*", "o3"]'
        )
    return tidy


ModelPatterns = Annotated[
    list[Annotated[str, Field(max_length=256)]], Field(max_length=256), BeforeValidator(_model_patterns)
]


class NamedUpstream(BaseModel):
    """A provider that clients reach with the base URL /to/NAME."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    url: BaseUrl
    free: bool = Field(False, description="It is charged nothing, and still gets every other check.")


class McpServer(BaseModel):
    """An MCP server that clients reach at /mcp/NAME."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    url: BaseUrl


OnStoreFailure = Literal["allow", "local", "deny"]
_LAXEST_FIRST = get_args(OnStoreFailure)


class GeneralSettings(Typed):
    """A policy's top-level settings."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    on_store_failure: OnStoreFailure = Field(
        "local",
        description="While the state store is down, `local` goes on guarding, `allow` lets all pass, and `deny` "
        "refuses all.",
    )
    store_previews: bool = Field(True, description="Keeps short, masked previews of arguments and results.")
    max_requests_per_second: int = Field(
        10_000,
        ge=1,
        le=10**7,
        description="The app's rate limit in each server process, beyond which requests get 429.",
    )
    openai_upstream: BaseUrl | None = Field(None, description="Where the proxy sends OpenAI requests.")
    anthropic_upstream: BaseUrl | None = Field(None, description="Where the proxy sends Anthropic requests.")
    gemini_upstream: BaseUrl | None = Field(None, description="Where the proxy sends Gemini requests.")
    upstreams: dict[UpstreamName, NamedUpstream] = Field(
        {},
        max_length=64,
        description='More providers, each with the base URL `/to/NAME`: `{"NAME": {"url": "…", "free": true}}`.',
    )
    mcp_servers: dict[UpstreamName, McpServer] = Field(
        {},
        max_length=64,
        description='MCP servers to guard, each at the address `/mcp/NAME`: `{"NAME": {"url": "…"}}`.',
    )
    allowed_models: ModelPatterns | None = Field(
        None,
        description="The only models that the proxy and the LiteLLM hook let through, such as `gpt-4o-*`.",
    )
    proxy_on_trip: Literal["error", "reply", "bad_request"] = Field(
        "error",
        description="The proxy answers a trip with an `error`, an assistant's `reply`, or a `bad_request` that "
        "SDKs do not retry.",
    )
    proxy_warnings: bool = Field(
        False, description="The proxy adds warnings to the conversation for the model to read."
    )
    stop_message: str | None = Field(
        None, max_length=500, description="What an agent's end user is told when it is stopped."
    )

    def loosens(self, setting: str, value: Any) -> bool:
        if setting == "on_store_failure":
            return value not in _LAXEST_FIRST[_LAXEST_FIRST.index(self.on_store_failure) :]
        is_stricter = (setting, value) == ("store_previews", False)
        return not is_stricter and value != getattr(self, setting)


class Policy:
    def __init__(self, document: Mapping[str, Any] | None = None) -> None:
        """Validate a policy document. Raises PolicyError."""
        document = keep_routing({}, document or {})
        checks = installed_checks()
        for name in document:
            if name not in checks and name not in GeneralSettings.model_fields:
                raise PolicyError(name[:80], no_such_setting(name, [*checks, *GeneralSettings.model_fields]))
        self.general = _validate(GeneralSettings, {k: v for k, v in document.items() if k not in checks}, "")
        self.settings: dict[str, CheckSettings] = {
            name: _validate(check.Settings, with_stand_ins_within(document.get(name) or {}), name)
            for name, check in checks.items()
        }
        self.active: list[tuple[AnyCheck, CheckSettings]] = [
            (checks[name], settings) for name, settings in self.settings.items() if settings.mode != "off"
        ]
        # The checks that a request cannot leave out.
        self.binding = frozenset(name for name, settings in self.settings.items() if settings.is_binding)
        self._variants: dict[str, tuple[Policy, list[str]]] = {}

    @classmethod
    def from_stored(cls, document: Mapping[str, Any]) -> tuple["Policy", list[PolicyError]]:
        """A stored policy without the parts that this installation cannot use, such as a removed plug-in."""
        usable, problems = {}, []
        for name, value in document.items():
            try:
                cls({name: value})
                usable[name] = value
            except PolicyError as error:
                problems.append(error)
        return cls(usable), problems

    @cached_property
    def budget(self) -> BudgetSettings:
        settings = self.settings["budget"]
        assert isinstance(settings, BudgetSettings)
        return settings

    @cached_property
    def document(self) -> dict[str, Any]:
        """Only what was set, as JSON values."""
        return self._dump(exclude_unset=True)

    @cached_property
    def effective(self) -> dict[str, Any]:
        """Every setting, defaults included, as JSON values."""
        return self._dump(exclude_unset=False)

    def refuse_new_conflicts(self, before: "Policy") -> None:
        """Raises PolicyError if the change from `before` makes settings that can never trip, or that disagree."""
        for name, settings in self.settings.items():
            old = before.settings[name]
            for conflict in settings.conflicts():
                changed = [
                    each for each in conflict.settings if getattr(settings, each) != getattr(old, each)
                ]
                if changed and conflict not in old.conflicts():
                    raise PolicyError(f"{name}.{changed[0]}", conflict.problem)

    def with_overrides(self, overrides: Mapping[str, Any]) -> tuple["Policy", list[str]]:
        """The policy for one request, and the names of the overrides that a request may not make."""
        key = as_text(overrides)
        if (variant := self._variants.get(key)) is None:
            variant = self._override(overrides)
            if len(self._variants) >= _VARIANTS_KEPT:
                self._variants.clear()
            if len(key) <= 4096:
                self._variants[key] = variant
        return variant

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Policy":
        """The policy with other defaults beneath what it sets itself."""
        return Policy(_merge(defaults, self.document))

    def _override(self, overrides: Mapping[str, Any]) -> tuple["Policy", list[str]]:
        wanted = Policy(_merge(self.document, overrides))
        allowed: dict[str, Any] = {}
        ignored = []
        for name, value in overrides.items():
            current = self.settings.get(name)
            if current is None:
                if self.general.loosens(name, getattr(wanted.general, name)):
                    ignored.append(name)
                else:
                    allowed[name] = value
                continue
            for setting in value or {}:
                is_same = getattr(wanted.settings[name], setting) == getattr(current, setting)
                if setting not in ("mode", "required") and (
                    is_same
                    or not current.binds(setting)
                    or current.is_tightened(setting, wanted.settings[name])
                ):
                    allowed.setdefault(name, {})[setting] = value[setting]
                elif not is_same:
                    ignored.append(f"{name}.{setting}")
        policy = Policy(_merge(self.document, allowed))
        if self.budget.has_default_limit and policy.budget.app_daily_usd is None:
            # A request's own limit on the app comes on top of the default, and not in its place.
            policy = policy.with_defaults({"budget": {"app_daily_usd": self.budget.app_daily_usd}})
        policy.refuse_new_conflicts(self)
        policy.binding = self.binding
        return policy, ignored

    def _dump(self, exclude_unset: bool) -> dict[str, Any]:
        dumped = self.general.model_dump(mode="json", exclude_unset=exclude_unset)
        for name, settings in self.settings.items():
            if values := settings.model_dump(mode="json", exclude_unset=exclude_unset):
                dumped[name] = values
        return dumped


def _merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for name, value in above.items():
        lower = merged.get(name)
        merged[name] = lower | value if isinstance(lower, dict) and isinstance(value, dict) else value
    return merged


def _validate(model: type[_ModelT], values: Any, section: str) -> _ModelT:
    if not isinstance(values, dict):
        raise PolicyError(section, 'give an object of settings, such as {"mode": "shadow"}')
    try:
        return model.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        path = [str(part)[:80] for part in error["loc"] if part != "[key]"]
        problem = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden" and len(path) == 1:
            problem = no_such_setting(path[0], model.model_fields)
        elif error["type"] in ("decimal_parsing", "float_parsing"):
            problem += ", such as 0.25"
        raise PolicyError(".".join(filter(None, [section, *path])), problem) from None


def no_such_setting(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name[:80], list(known), n=1)
    return (
        f"no such setting; did you mean {close[0]}?" if close else f"no such setting; use {', '.join(known)}"
    )
