"""Titles and value formats of the limits. A plug-in's limits are named after their settings."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from runguard.checks import installed_checks
from runguard.checks.base import Limit
from runguard.dashboard.rendering import money
from runguard.dashboard.wording import check_title, setting_title
from runguard.history.runs.peaks import read_thresholds
from runguard.policy import Policy

_TITLES = {
    "budget.max_usd": "Session spend",
    "budget.max_calls": "Tool calls",
    "budget.max_tokens": "Session tokens",
    "context.max_tokens": "Context tokens",
    "context.max_compactions": "Compactions in succession",
    "delegation.max_total": "Delegations",
    "delegation.max_per_worker": "Delegations to one worker",
    "delegation.max_minutes": "Minutes of delegating",
    "spiral.sensitivity": "Loops",
}


class Peak(NamedTuple):
    title: str
    value: str
    limit: str | None = None
    share: float | None = None  # of the limit


def limit_title(path: str) -> str:
    check, _, setting = path.partition(".")
    return _TITLES.get(path) or f"{check_title(check)}: {setting_title(setting)}"


def amount_writer(path: str) -> Callable[[float], str]:
    return money if path.endswith("_usd") else _number


def limit_value(path: str, policy: Policy) -> float | None:
    check, _, setting = path.partition(".")
    value = policy.effective[check].get(setting)
    return None if value in (None, "unlimited") or policy.settings[check].mode == "off" else float(value)


def in_words(peaks: str) -> list[str]:
    """The conditions of the filter `peaks`, each limit once."""
    limits = {measure: (path, limit) for path, measure, limit in _limits(Policy())}
    words: dict[str, str] = {}
    for measure, value, trips_at_value in read_thresholds(peaks):
        path, limit = limits.get(measure, (measure, None))
        amount = amount_writer(path)(value)
        if limit is not None and limit.choice is not None:
            words.setdefault(measure, f"{limit_title(path)} found when {limit.choice}")
        else:
            bound = f"of {amount} or more" if trips_at_value else f"above {amount}"
            words.setdefault(path, f"{limit_title(path)} {bound}")
    return list(words.values())


def peaks_against_limits(peaks: Mapping[str, float], policy: Policy) -> list[Peak]:
    highest: dict[str, float] = {}
    choices: dict[str, list[str]] = {}
    for path, measure, limit in _limits(policy):
        if not (peak := peaks.get(measure)):
            continue
        if limit.choice is None:
            highest[path] = max(peak, highest.get(path, 0))
        else:
            choices.setdefault(path, []).append(limit.choice)
    return [
        *(_peak(path, peak, limit_value(path, policy)) for path, peak in highest.items()),
        *(Peak(limit_title(path), f"found when {', '.join(names)}") for path, names in choices.items()),
    ]


def _peak(path: str, peak: float, limit: float | None) -> Peak:
    words = amount_writer(path)
    if limit is None:
        return Peak(limit_title(path), words(peak))
    return Peak(limit_title(path), words(peak), words(limit), peak / limit if limit else 1)


def _limits(policy: Policy) -> Iterator[tuple[str, str, Limit]]:
    """Yield the setting's full name, the measure's full name and the limit, for each limit."""
    for name, check in installed_checks().items():
        for limit in check.limits(policy.settings[name]):
            yield f"{name}.{limit.setting}", f"{name}.{limit.measure}", limit


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
