import pytest
from typer.testing import CliRunner

from runguard import cli
from tests.support.backends import wait_until
from tests.support.servers import DEAD_URL, run_cli

CHECKS = {"spiral", "delegation", "budget", "context", "http_failure"}


def demo(url, key):
    return CliRunner().invoke(cli.app, ["demo", "--url", url], env={"RUNGUARD_KEY": key})


def test_the_demo_shows_each_decision_and_can_be_repeated(app):
    done = run_cli("demo", url=app.url, key=app.key)
    assert done.returncode == 0, done.stderr
    healthy, *runaways, summary = done.stdout.split("\n\n")
    assert healthy.count("allowed") == 4
    assert {check for scene in runaways for check in CHECKS if f" by {check}\n" in scene} == CHECKS
    assert "finished, and 5 of 5" in summary and app.key not in done.stdout
    wait_until(lambda: len(app.events()) == 5)
    assert {event["reason"] for event in app.events()} == CHECKS
    assert demo(app.url, app.key).exit_code == 0


def test_it_tells_the_truth_about_a_looser_policy(app):
    app.set_policy(spiral={"mode": "shadow"})
    done = demo(app.url, app.key)
    assert done.exit_code == 1
    assert "shadow mode" in done.stdout and "4 of 5" in done.stdout and "default policy" in done.stderr


@pytest.mark.parametrize(
    ("is_up", "key", "advice"),
    [(False, "key", "runguard serve"), (True, "wrong", "401"), (True, "", "--key")],
)
def test_mistakes_name_the_fix(app, is_up, key, advice):
    done = demo(app.url if is_up else DEAD_URL, key)
    assert done.exit_code != 0 and advice in done.stderr and done.stdout == ""


def usage(app, group):
    return app.admin.get("/api/usage", params={"group_by": group}).raise_for_status().json()["rows"]


def test_a_guard_key_fills_its_own_app_with_spend(app):
    assert demo(app.url, app.key).exit_code == 0
    assert len(usage(app, "customer_id")) > 5 and len(usage(app, "model")) > 3
    assert [row["app_id"] for row in usage(app, "app_id")] == ["shop"]


def test_an_admin_key_gets_several_apps_with_caps_each_time(app):
    for _ in range(2):
        done = demo(app.url, app.admin_key)
        assert done.exit_code == 0, done.output
        spent = {row["app_id"]: row for row in usage(app, "app_id")}
        assert set(spent) == {"demo-support", "demo-research", "demo-coding"}
        assert float(spent["demo-support"]["fallback_usd"]) > 0
        cap = app.admin.get("/api/apps/demo-research/policy").json()["budget"]["app_daily_usd"]
        assert 0.8 < float(spent["demo-research"]["cost_usd"]) / float(cap) < 1
    trips = app.admin.get("/api/events", params={"app_id": "demo-support"}).json()["events"]
    assert [(trip["customer_id"], trip["reason"]) for trip in trips] == [("acme", "budget")] * 2
    marks = app.admin.get("/api/stats").json()["verdicts"]
    assert [tuple(row.values()) for row in marks] == [
        ("budget", 0, 2),
        ("delegation", 2, 0),
        ("spiral", 2, 0),
    ]
    assert all(key["revoked_at"] for key in app.admin.get("/api/apps/demo-coding/keys").json()["keys"])
