"""Every name that a release documented or offered is still there.

To take one away on purpose, write its upgrade step in CHANGELOG.md, and list it in REMOVED.
"""

import functools
import importlib
import inspect
import json
import logging
import re
from pathlib import Path

import pytest

from runguard.client import RunGuard
from tests.compatibility import surface
from tests.support.servers import DEAD_URL, Settings

RELEASES = sorted((Path(__file__).parent / "stored").glob("*/names"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.parent.name)

# Names that a release offered and today's server does not, as "place" or "place: name", just as a failing test
# prints them. Each has words from its upgrade step in CHANGELOG.md.
REMOVED = {
    "POST /api/guard body: hold_id": "Send `hold_id` inside `usage`",
}

# By module. In brackets are the arguments, or the fields of a record.
PYTHON_NAMES = {
    "runguard.client": [
        "RunGuard(url, key, deadline, fail_open, guard_types, overrides)",
        "RunGuard.run(session_id, run_id, customer_id)",
        "RunGuard.tool(name, omit)",
        "RunGuard.flush",
        "RunGuard.aflush",
        "Run.check",
        "Run.acheck",
        "Run.report",
        "Run.areport",
        "Run.pop_warnings",
        "Run.tool",
        "Decision(allowed, degraded, reason, message, user_message, halt, retryable, warnings, checks, "
        "evidence, budget, backoff_ms, hold_id, decision_id, event_id, unreachable, local)",
        "Notice(check, message)",
        "RunGuardError",
        "Tripped(decision)",
        "Tripped.user_message",
        "Unavailable",
        "ConfigurationError",
    ],
    "runguard.client.langchain": [
        "RunGuardMiddleware(guard, session_id, customer_id, workers, steer, on_stop)"
    ],
    "runguard.client.openai_agents": [
        "RunGuardHooks(guard, session_id, customer_id, workers, model)",
        "tool_guardrail",
        "report_tool_error",
    ],
    "runguard.client.pydantic_ai": [
        "RunGuardCapability(guard, session_id, customer_id, workers)",
        "is_provider_failure",
    ],
    "runguard.client.smolagents": ["guard_agent(agent, guard, session_id, customer_id)"],
    "runguard.checks": [
        "Check.applies(turn)",
        "Check.record(turn, state, settings)",
        "Check.measure(turn, state, settings)",
        "Check.judge(turn, state, settings)",
        "Check.admit(turn, state, settings)",
        "Check.annotate(decision, turn, state, settings)",
        "Check.describe(state, settings, now)",
        "Check.limits(settings)",
        "Check.scope",
        "CheckSettings(mode, required)",
        "CheckSettings.conflicts",
        "Limit(setting, measure, value, trips_at_value)",
        "Turn(step, now, replies, first_number, run_epoch, run_started_at)",
        "Reply",
        "Verdict(outcome, message, evidence, figures, tool, worker, halt, retryable)",
        "PASS",
        "SKIP",
    ],
    "runguard.checks.base": ["Conflict"],
    "runguard.wire": ["Step(calls, usage)", "Call(tool)", "Call.of", "digest"],
    "runguard.engine": ["MemorySession(policy)", "MemorySession.decide(step, now)"],
    "runguard.policy": ["Policy"],
}

# A valid value that is not the default.
SERVER_VARIABLES = {
    "RUNGUARD_REDIS_URL": "redis://127.0.0.1/0",
    "RUNGUARD_DATABASE_URL": "postgresql://127.0.0.1/runguard",
    "RUNGUARD_DATA_DIR": "data",
    "RUNGUARD_PUBLIC_URL": DEAD_URL,
    "RUNGUARD_SECRET_KEY": "k" * 32,
    "RUNGUARD_ALLOW_PRIVATE_URLS": "true",
    "RUNGUARD_OPENAI_UPSTREAM": DEAD_URL,
    "RUNGUARD_ANTHROPIC_UPSTREAM": DEAD_URL,
    "RUNGUARD_GEMINI_UPSTREAM": DEAD_URL,
    "RUNGUARD_UPSTREAMS": json.dumps({"local": {"url": DEAD_URL}}),
    "RUNGUARD_PRICES_URL": DEAD_URL,
    "ENABLE_AGENT_BREAKER": "false",
    "AGENT_BREAKER_THRESHOLD": "5",
    "RUNGUARD_LOG_FORMAT": "text",
    "RUNGUARD_LOG_LEVEL": "debug",
    "RUNGUARD_SHUTDOWN_SECONDS": "5",
}


def python_names():
    for module, entries in PYTHON_NAMES.items():
        for entry in entries:
            name, *arguments = re.findall(r"[\w.]+", entry)
            yield pytest.param(module, name, arguments, id=f"{module}.{name}")


def frozen(release, kind):
    return json.loads((release / f"{kind}.json").read_text())


def missing(then, today):
    lost_places = [place for place in then if place not in today]
    lost_names = [
        f"{place}: {name}"
        for place in then
        if place in today
        for name in then[place]
        if name not in today[place]
    ]
    return [lost for lost in lost_places + lost_names if lost not in REMOVED]


@pytest.mark.parametrize("name", REMOVED)
def test_a_removed_name_has_its_upgrade_step(name):
    assert REMOVED[name] in (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("module", "name", "arguments"), list(python_names()))
def test_a_python_name_imports_and_takes_its_arguments(module, name, arguments):
    found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    if arguments:
        assert set(arguments) <= set(inspect.signature(found).parameters)


@every_release
def test_every_route_parameter_and_field_is_still_offered(release, app):
    assert missing(frozen(release, "http"), surface.http_names(app.http)) == []


@every_release
def test_no_route_requires_more_than_it_did(release, app):
    then = frozen(release, "required")
    today = {route: names for route, names in surface.required_inputs(app.http).items() if route in then}
    assert missing(today, then) == []


@every_release
def test_every_metric_is_still_offered(release, app):
    assert missing(frozen(release, "metrics"), surface.metric_names(app.http)) == []


@every_release
def test_every_command_and_flag_is_still_offered(release):
    assert missing(frozen(release, "commands"), surface.command_names()) == []


def test_the_server_reads_every_listed_variable(monkeypatch):
    for variable in SERVER_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    for variable, value in SERVER_VARIABLES.items():
        before = Settings()
        monkeypatch.setenv(variable, value)
        assert Settings() != before, variable


def test_the_client_reads_its_variables(app, monkeypatch):
    monkeypatch.setenv("RUNGUARD_URL", app.url)
    monkeypatch.setenv("RUNGUARD_KEY", app.key)
    RunGuard(deadline=60).run("chat-42").check("search", "refund policy")
    assert [run["calls"] for run in app.session("chat-42")["runs"]] == [1]


def test_the_loggers_keep_their_names(app, caplog):
    caplog.set_level(logging.INFO, "runguard")
    app.trip()
    assert "runguard.guard" in [record.name for record in caplog.records if record.message == "Refused."]
    assert RunGuard(DEAD_URL, app.key).run().check().degraded
    assert ("runguard.client", logging.WARNING) in [
        (record.name, record.levelno) for record in caplog.records
    ]
