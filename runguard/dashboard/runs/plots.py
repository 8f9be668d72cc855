"""Spend and tokens over a run."""

from collections.abc import Mapping
from typing import Any

from runguard.dashboard.charts import Line, line
from runguard.dashboard.rendering import money
from runguard.dashboard.runs.timeline_rows import TimelineTable
from runguard.policy import Policy


def plots(table: TimelineTable, policy: Policy | None, trip: Mapping[str, Any] | None = None) -> list[Line]:
    """A live session is drawn against its policy, and a trip against the limit that it met at the time."""

    def limit(check: str, setting: str) -> float | None:
        if trip is not None and (trip["reason"], trip["evidence"].get("limit")) == (check, setting):
            return float(trip["evidence"][setting])
        value = policy.effective[check][setting] if policy and policy.settings[check].mode != "off" else None
        return None if value in (None, "unlimited") else float(value)

    steps = [row for row in table.run if row.starts_step]
    spent = [None if row.spent is None else float(row.spent) for row in steps]
    used = [row.tokens_used for row in steps]
    charts = [
        line("Session spend", spent, money, limit("budget", "max_usd")),
        line(
            "Context tokens", [row.context_tokens for row in steps], _tokens, limit("context", "max_tokens")
        ),
        line("Tokens used", used, _tokens, limit("budget", "max_tokens")),
    ]
    return [chart for chart in charts if chart is not None]


def _tokens(count: float) -> str:
    return f"{count:,.0f}"
