"""The policy preview: a plot of real runs for each limit, and the runs that the edited policy would stop."""

from collections.abc import Collection
from typing import NamedTuple

from runguard.accounts.key_cache import App
from runguard.dashboard.charts import Histogram, histogram
from runguard.dashboard.frame.visit import Visit
from runguard.dashboard.policy.limits import amount_writer, limit_title, limit_value
from runguard.history.runs.preview import Preview, Spread
from runguard.policy import Policy


class LimitPlot(NamedTuple):
    title: str
    chart: Histogram
    landmarks: dict[str, str]


class PolicyPreview(NamedTuple):
    preview: Preview
    plots: dict[str, LimitPlot]  # by setting
    choices: dict[str, dict[str, int]]  # by setting, how many runs each choice stops
    modes: dict[str, str]  # by check


async def load_policy_preview(
    visit: Visit, app: App, policy: Policy, wrong_settings: Collection[str]
) -> PolicyPreview:
    preview = await visit.services.runs.preview(app, policy)
    spreads = await visit.services.runs.spreads(app)
    plots = {
        path: _plot(path, spread, None if path in wrong_settings else limit_value(path, policy))
        for path, spread in spreads.limits.items()
    }
    modes: dict[str, str] = {check: settings.mode for check, settings in policy.settings.items()}
    return PolicyPreview(preview, plots, spreads.choices if spreads.runs else {}, modes)


def _plot(path: str, spread: Spread, limit: float | None) -> LimitPlot:
    words = amount_writer(path)
    chart = histogram([(bar.low, bar.high, bar.runs) for bar in spread.bars], words, limit)
    landmarks = {"median": spread.median, "99th percentile": spread.p99, "highest": spread.highest}
    return LimitPlot(limit_title(path), chart, {name: words(value) for name, value in landmarks.items()})
