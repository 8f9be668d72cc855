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
