"""Prometheus metrics. No label names an account, an app or a session."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

disable_created_metrics()  # type: ignore[no-untyped-call]

DECISIONS = Counter("runguard_decisions", "Decisions made.", ["outcome", "reason"])
DECISION_SECONDS = Histogram(
    "runguard_decision_seconds",
    "Time to load, decide and commit.",
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1),
)
DEGRADED = Counter("runguard_degraded", "Answers given by the failure policy.", ["policy"])
OUTAGE_DROPPED = Counter(
    "runguard_outage_dropped", "What a server could not keep until the database was back.", ["what"]
)
REJECTED = Counter("runguard_rejected_requests", "Requests answered with an error.", ["code"])
CHECK_ERRORS = Counter("runguard_check_errors", "Crashes of a check.", ["check"])
UNREADABLE_STATE = Counter(
    "runguard_unreadable_state", "Sessions restarted because their state was unreadable."
)
DROPPED_EVENTS = Counter("runguard_dropped_events", "Queued events that could not be read or stored.")
EVENT_BACKLOG_AGE = Gauge(
    "runguard_event_backlog_age_seconds",
    "Age of the oldest step whose trips and spend are not yet in the history.",
    multiprocess_mode="livemostrecent",
)
DATABASE_UP = Gauge(
    "runguard_database_up", "1 if the database answered the latest poll.", multiprocess_mode="livemostrecent"
)
ALERT_FAILURES = Counter("runguard_alert_failures", "Failed attempts to deliver an alert.", ["kind", "final"])

# Prometheus sees no increase in a series' first sample, so those that alerts watch start at zero.
for _policy in ("allow", "local", "deny"):
    DEGRADED.labels(_policy)
for _what in ("trips", "spend"):
    OUTAGE_DROPPED.labels(_what)
for _code in ("busy", "internal_error", "rate_limited"):
    REJECTED.labels(_code)
DECISIONS.labels("allowed", "")


def count_decision(reason: str | None, checks: Mapping[str, str], seconds: float) -> None:
    _decisions(reason).inc()
    DECISION_SECONDS.observe(seconds)
    if "error" in checks.values():
        for check, status in checks.items():
            if status == "error":
                CHECK_ERRORS.labels(check).inc()


def exposition() -> tuple[bytes, str]:
    """The metrics as text, and its content type."""
    registry = REGISTRY
    if _FOLDER_VARIABLE in os.environ:
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4


@contextlib.contextmanager
def shared_by_workers() -> Iterator[None]:
    """Make workers write metrics to files, which survive a worker's death and are summed at each scrape."""
    os.environ[_FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="runguard-metrics-")
    try:
        yield
    finally:
        remove_shared_files()


def remove_shared_files() -> None:
    shutil.rmtree(os.environ[_FOLDER_VARIABLE], ignore_errors=True)


@cache
def _decisions(reason: str | None) -> Counter:
    return DECISIONS.labels("refused" if reason else "allowed", reason or "")
