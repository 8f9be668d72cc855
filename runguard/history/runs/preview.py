"""What a policy would have done to an app's last week of runs, told from each run's peaks."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from runguard.accounts.key_cache import App
from runguard.checks import installed_checks
from runguard.checks.base import Limit
from runguard.db.database import Connection
from runguard.history.runs.peaks import Threshold, count_passing, draw_sample, sampled_peaks, write_thresholds
from runguard.policy import Policy

_BAR_EDGES = (1, 2, 3, 5, 7)  # in each power of ten
_SMALLEST_POWER = -4


class Preview(BaseModel):
    runs: int = Field(description="Those that were active in the last 7 days.")
    would_stop: int = Field(description="Those that would have been refused at least once.")
    by_check: dict[str, int] = Field(description="A run counts for each check that would have refused it.")
    by_limit: dict[str, int] = Field(description="The same for each limit, of checks in shadow mode too.")
    sample_size: int | None = Field(description="If set, the counts are estimated from so many runs.")
    not_previewed: list[str] = Field(description="Changed settings whose effect the counts leave out.")
    peaks: str | None = Field(description="Send it to GET /api/runs to list the runs of `would_stop`.")
    peaks_by_limit: dict[str, str] = Field(description="The same for each count in `by_limit`.")


class Bar(BaseModel):
    """The runs whose peak is at least `low` and below `high`."""

    low: float
    high: float
    runs: int


class Spread(BaseModel):
    """Of the runs whose peak is above zero."""

    runs: int
    median: float
    p99: float
    highest: float
    bars: list[Bar]


class Spreads(BaseModel):
    runs: int
    sample_size: int | None
    limits: dict[str, Spread]  # by setting, such as `budget.max_calls`; none for a limit that no run has used
    choices: dict[str, dict[str, int]]  # for a setting such as `spiral.sensitivity`, what each choice stops


def previewable_settings() -> set[str]:
    return {setting for setting, _ in _limits(Policy())}


def _limits(policy: Policy) -> Iterator[tuple[str, Limit]]:
    """Each limit under its setting's full name, and with its measure's."""
    for name, check in installed_checks().items():
        for limit in check.limits(policy.settings[name]):
            yield f"{name}.{limit.setting}", limit._replace(measure=f"{name}.{limit.measure}")


def preview_policy(connection: Connection, app: App, policy: Policy, now: float) -> Preview:
    by_check: defaultdict[str, list[Threshold]] = defaultdict(list)
    by_limit: defaultdict[str, list[Threshold]] = defaultdict(list)
    for setting, limit in _limits(policy):
        check = setting.partition(".")[0]
        if limit.value is not None and policy.settings[check].mode != "off":
            threshold = Threshold(limit.measure, limit.value, limit.trips_at_value)
            by_limit[setting].append(threshold)
            if policy.settings[check].mode == "enforce":
                by_check[check].append(threshold)
    enforced = [threshold for of_check in by_check.values() for threshold in of_check]
    groups = {"": enforced, **by_check, **by_limit}
    sample = draw_sample(connection, app.uid, now)
    size, passing = count_passing(connection, sample, list(groups.values()))
    counts = dict(zip(groups, map(sample.scaled, passing), strict=True))
    return Preview(
        runs=sample.scaled(size),
        would_stop=counts[""],
        by_check={check: counts[check] for check in by_check if counts[check]},
        by_limit={setting: counts[setting] for setting in by_limit},
        sample_size=size if sample.share < 1 else None,
        not_previewed=list(_not_previewed(app.policy, policy)),
        peaks=write_thresholds(enforced) or None,
        peaks_by_limit={setting: write_thresholds(of_limit) for setting, of_limit in by_limit.items()},
    )


def _not_previewed(current: Policy, edited: Policy) -> Iterator[str]:
    previewable = previewable_settings()
    for name, settings in edited.settings.items():
        before: dict[str, Any] = current.effective[name]
        # A check that is off measures nothing.
        is_measured = before["mode"] != "off" and any(known.startswith(f"{name}.") for known in previewable)
        for setting, value in edited.effective[name].items():
            is_covered = is_measured and (setting == "mode" or f"{name}.{setting}" in previewable)
            is_covered &= before[setting] != "unlimited"  # nor does a limit that is lifted
            if value != before[setting] and settings.mode != "off" and not is_covered:
                yield f"{name}.{setting}"
    if edited.general.max_requests_per_second != current.general.max_requests_per_second:
        yield "max_requests_per_second"


def spread_of_peaks(connection: Connection, app: App, now: float) -> Spreads:
    sample = draw_sample(connection, app.uid, now)
    rows = sampled_peaks(connection, sample)
    measures: defaultdict[str, list[str]] = defaultdict(list)
    choices: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for setting, limit in _limits(app.policy):
        if limit.choice is None:
            measures[setting].append(limit.measure)
        else:
            choices[setting][limit.choice] = sample.scaled(sum(limit.measure in peaks for peaks in rows))
    limits = {}
    for setting, names in measures.items():
        if values := _highest_of(names, rows):
            limits[setting] = Spread(
                runs=sample.scaled(len(values)),
                median=values[(len(values) - 1) // 2],
                p99=values[math.ceil(len(values) * 0.99) - 1],
                highest=values[-1],
                bars=[Bar(low=low, high=high, runs=sample.scaled(n)) for low, high, n in _bars(values)],
            )
    size = len(rows) if sample.share < 1 else None
    return Spreads(runs=sample.scaled(len(rows)), sample_size=size, limits=limits, choices=choices)


def _highest_of(measures: Sequence[str], rows: Sequence[Mapping[str, float]]) -> list[float]:
    """Each run's peak, in ascending order and without zeros."""
    columns = [[peaks.get(measure) or 0 for peaks in rows] for measure in measures]
    return sorted(filter(None, map(max, zip(*columns, strict=True))))


def _bars(values: Sequence[float]) -> Iterator[tuple[float, float, int]]:
    """On a logarithmic scale, since runs differ by orders of magnitude."""
    powers = range(_SMALLEST_POWER, max(math.floor(math.log10(values[-1])), 0) + 2)
    edges = [0, *(float(f"{edge}e{power}") for power in powers for edge in _BAR_EDGES)]
    counts = Counter(bisect.bisect_right(edges, value) for value in values)
    for index in range(min(counts), max(counts) + 1):
        yield edges[index - 1], edges[index], counts[index]
