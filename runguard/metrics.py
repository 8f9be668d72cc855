"""Prometheus metrics. No label names an account, an app or a session."""

from functools import cache

from prometheus_client import CONTENT_TYPE_LATEST, Counter, Gauge, Histogram, generate_latest

from runguard.wire import Decision

DECISIONS = Counter("runguard_decisions", "Decisions made.", ["outcome", "reason"])
DECISION_SECONDS = Histogram(
    "runguard_decision_seconds",
    "Time to load, decide and commit.",
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1),
)
DEGRADED = Counter("runguard_degraded", "Answers given by the failure policy.", ["policy"])
REJECTED = Counter("runguard_rejected_requests", "Requests answered with an error.", ["code"])
CHECK_ERRORS = Counter("runguard_check_errors", "Crashes of a check.", ["check"])
UNREADABLE_STATE = Counter(
    "runguard_unreadable_state", "Sessions restarted because their state was unreadable."
)
DROPPED_EVENTS = Counter("runguard_dropped_events", "Queued events that could not be read or stored.")
EVENT_BACKLOG_AGE = Gauge(
    "runguard_event_backlog_age_seconds",
    "Age of the oldest trip that is not yet in the database.",
    multiprocess_mode="livemostrecent",
)
ALERT_FAILURES = Counter("runguard_alert_failures", "Failed attempts to deliver an alert.", ["kind", "final"])


def count_decision(decision: Decision, seconds: float) -> None:
    _decisions(decision.reason).inc()
    DECISION_SECONDS.observe(seconds)
    if "error" in decision.checks.values():
        for check, status in decision.checks.items():
            if status == "error":
                CHECK_ERRORS.labels(check).inc()


def exposition() -> tuple[bytes, str]:
    """The metrics as text, and its content type."""
    return generate_latest(), CONTENT_TYPE_LATEST


@cache
def _decisions(reason: str | None) -> Counter:
    return DECISIONS.labels("refused" if reason else "allowed", reason or "")
