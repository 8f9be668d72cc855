"""The preview equals what enforcing the policy does."""

import random
import uuid
from decimal import Decimal

import pytest

from runguard.engine import MemorySession
from runguard.guard.history_rows import RunSummary
from runguard.history.runs.preview import previewable_settings
from runguard.history.runs.storage import store_runs
from runguard.policy import Policy
from runguard.wire import Call, Result, Step

CHECKS = ("budget", "spiral", "delegation", "context", "http_failure")
OFF = {check: {"mode": "off"} for check in CHECKS}
# Each limit's value, after whatever keeps the check's other limits out of the way.
ROOMY_DELEGATION = {"max_total": 99, "max_per_worker": 99, "max_minutes": 99}
CASES = [
    ("budget", {}, "max_usd", "0.9"),
    ("budget", {}, "max_calls", 6),
    ("budget", {}, "max_tokens", 3000),
    ("delegation", ROOMY_DELEGATION, "max_total", 3),
    ("delegation", ROOMY_DELEGATION, "max_per_worker", 2),
    ("delegation", ROOMY_DELEGATION, "max_minutes", 4.5),
    ("context", {"max_compactions": 99}, "max_tokens", 80_000),
    ("context", {"max_tokens": 10**6}, "max_compactions", 1),
    ("context", {}, "max_compactions", 99),  # an automatic report is not held to the default ceiling
    ("spiral", {}, "sensitivity", "cautious"),
    ("spiral", {}, "sensitivity", "balanced"),
    ("spiral", {}, "sensitivity", "eager"),
]


def preview(app, policy):
    return app.admin.post("/api/apps/shop/policy/preview", json=policy).raise_for_status().json()


def random_run(rng):
    is_automatic, is_stuck = rng.random() < 0.5, rng.random() < 0.5
    for number in range(rng.randint(2, 14)):
        body = {
            "usage": {"cost_usd": rng.choice(["0", "0.1", "0.2"]), "input_tokens": rng.choice([0, 500, 1000])}
        }
        if rng.random() < 0.2:
            body["reserve_usd"] = "0.3"
        if rng.random() < 0.5:
            body["context"] = {
                "tokens": rng.choice([5000, 30_000, 30_000, 80_000]),
                "automatic": is_automatic,
            }
        if not is_stuck and rng.random() < 0.5:
            yield body | {"worker": rng.choice("ab")}
            continue
        page = rng.randrange(2) if is_stuck else number
        body |= {"tool_name": "read", "tool_args": {"page": page}}
        yield body | {
            "results": [
                {"output": "Error: not found" if is_stuck else uuid.UUID(int=rng.getrandbits(128)).hex}
            ]
        }


def play(server, app, runs):
    """The sessions that were refused. All take a step each minute, and each hold is let go at once."""
    refused = set()
    for number in range(max(map(len, runs))):
        for name, run in enumerate(runs):
            if number < len(run) and str(name) not in refused:
                answer = app.guard(str(name), run_id="r", **run[number])
                assert answer.status_code in (200, 409), answer.text
                if answer.status_code == 409:
                    refused.add(str(name))
        server.clock.advance(60)
    return refused


def test_every_limit_is_tried():
    assert {f"{check}.{setting}" for check, _, setting, _ in CASES} == previewable_settings()


def test_the_preview_equals_enforcement(any_server):
    rng = random.Random(14)
    runs = [list(random_run(rng)) for _ in range(14)]
    brief_holds = {"hold_seconds": 1}
    watched = any_server.new_app(**{check: {"mode": "shadow"} for check in CHECKS})
    assert play(any_server, watched, runs) == set()
    for check, others, setting, value in CASES:
        policy = OFF | {check: others | {setting: value} | (brief_holds if check == "budget" else {})}
        refused = play(any_server, any_server.new_app(**policy), runs)
        found = preview(watched, policy)
        listed = watched.admin.get("/api/runs", params={"peaks": found["peaks"]}).json()["runs"]
        assert {run["session_id"] for run in listed} == refused, policy
        assert (found["runs"], found["would_stop"]) == (len(runs), len(refused))
        assert found["by_check"] == {check: len(refused)}
        assert 0 < len(refused) < len(runs), policy


@pytest.mark.parametrize(
    "settings", [{}, {"max_repeats": 6}, {"polling_tools": ["a"], "max_polling_minutes": 4}]
)
@pytest.mark.parametrize("results", ["none", "with the next call", "in hindsight"])
def test_the_spiral_knows_what_each_sensitivity_would_do(settings, results):
    rng = random.Random(3)
    outputs = ["Error: not found", "[]", "The job is still running.", "Order 7 has shipped to Lyon."]
    outcomes = set()
    for _ in range(60):
        steps, earlier, variety = [], [], rng.randint(1, 4)
        for number in range(rng.randint(3, 16)):
            calls = [
                Call.of(
                    rng.choice("aab"[:variety]), {"q": f"order {rng.randrange(variety)}"}, f"{number}-{n}"
                )
                for n in range(rng.choice([1, 1, 1, 2]))
            ]
            own = [Result.of(output=rng.choice(outputs[:variety]), call_id=call.call_id) for call in calls]
            steps.append(
                Step("r", calls, results=earlier, own_results=own if results == "in hindsight" else ())
            )
            earlier = [] if results == "none" else own

        def session_after(steps=steps, **more):
            session = MemorySession(Policy(OFF | {"spiral": settings | more}))
            decisions = [session.decide(step, 60 * minute).decision for minute, step in enumerate(steps)]
            assert not any("error" in decision.checks.values() for decision in decisions)
            return session, not all(decision.allowed for decision in decisions)

        (run,) = session_after(mode="shadow")[0].runs.values()
        for name in ("cautious", "balanced", "eager"):
            is_refused = session_after(sensitivity=name)[1]
            assert (f"spiral.refused_when_{name}" in run.peaks) == is_refused
            outcomes.add(is_refused)
    assert outcomes == {True, False}


def test_shadow_and_off_stop_nothing(app):
    app.set_policy(context={"mode": "off"})
    app.guard(tool_name="a")
    found = preview(app, {"budget": {"mode": "shadow", "max_calls": 0}})
    assert (found["would_stop"], found["by_check"], found["by_limit"]["budget.max_calls"]) == (0, {}, 1)
    assert found["not_previewed"] == ["context.mode"]
    assert preview(app, OFF)["peaks"] is None


def test_a_bad_policy_is_named_and_a_guard_key_is_refused(app):
    answer = app.admin.post("/api/apps/shop/policy/preview", json={"budget": {"max_call": 1}})
    assert answer.is_client_error
    assert "budget.max_call" in answer.text
    assert app.http.post("/api/apps/shop/policy/preview", json={}).status_code == 403


def store(server, app, calls):
    services, now = server.services, server.clock()
    stored = services.keys.known(app.key).app
    summaries = [
        RunSummary(
            *(stored.uid, f"s{n}", f"{stored.uid}:{n}", None, now, now - n % 6 * 86_400, count, Decimal(0)),
            *(None, None, None, None, None, False, {"budget.calls": count}),
        )
        for n, count in enumerate(calls)
    ]
    server.run(services.database.write(store_runs, summaries))
    return stored


def test_a_large_week_is_sampled_and_says_so(any_server, any_app):
    store(any_server, any_app, [n % 100 + 1 for n in range(20_000)])
    found = preview(any_app, {"budget": {"max_calls": 75}})
    assert found["sample_size"] == pytest.approx(10_000, rel=0.15)
    assert found["runs"] == pytest.approx(20_000, rel=0.05)
    assert found["would_stop"] == pytest.approx(5000, rel=0.1)


def test_the_spread_of_a_limit(any_server, any_app):
    stored = store(any_server, any_app, [0, 1, 1, 4, 10])
    spreads = any_server.run(any_server.services.runs.spreads(stored))
    calls = spreads.limits["budget.max_calls"]
    assert (spreads.runs, calls.runs, calls.median, calls.highest) == (5, 4, 1, 10)
    assert [(bar.low, bar.runs) for bar in calls.bars] == [(1, 2), (2, 0), (3, 1), (5, 0), (7, 0), (10, 1)]
    assert list(spreads.limits) == ["budget.max_calls"]
    assert spreads.choices == {"spiral.sensitivity": {"cautious": 0, "balanced": 0, "eager": 0}}
