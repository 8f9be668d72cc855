"""Repeated runs where no prompt and no answer is seen."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.repeats.runs import NOTE, TOPICS, doom, first_refused, migration, passes, play, wake
from tests.support.backends import wait_until
from tests.support.servers import ThreadServer


@pytest.mark.parametrize(
    ("session", "named", "refused"), [("s", True, 7), (None, True, 12), (None, False, 12)]
)
def test_a_doomed_task_is_warned_and_then_refused_alone(any_app, session, named, refused):
    runs = [play(any_app, migration(), session, named) for _ in range(refused)]

    assert [run[-1]["allowed"] for run in runs] == [True] * (refused - 1) + [False]
    assert not runs[1][-1]["warnings"] and "will be refused" in runs[-2][-1]["warnings"][0]["message"]
    refusal = runs[-1][-1]
    assert (refusal["reason"], refusal["evidence"]["pattern"]) == ("spiral", "repeated_runs")
    assert f"run {refused - 1} times" in refusal["message"] and "in 5 min" in refusal["message"]
    assert passes(any_app, migration("login"), session)


HEALTHY = {
    "a job that succeeds": lambda n: migration(works=True),
    "a job that succeeds now and then": lambda n: migration(works=n % 5 == 4),
    "other tasks with one error": lambda n: migration(TOPICS[n]),
    "an error with a way around it": lambda n: [
        *migration(),
        ("bash", {"command": "sudo make"}, "Done.", False),
    ],
    "a queue whose items all fail": lambda n: [
        ("next_task", {}, f"Fix the {TOPICS[n]} page.", False),
        migration()[2],
    ],
    "progress before the error": lambda n: [
        ("import_rows", {}, f"{n * 50} rows are in.", False),
        migration()[2],
    ],
    "people who get one answer": lambda n: wake(n, f"Is the {TOPICS[n]} release held up too?"),
    "people who quote the answer": lambda n: wake(n, f"> {NOTE}\nAnd the {TOPICS[n]} release?"),
    "a story that goes on": lambda n: wake(
        n, f"Then they went to the {TOPICS[n - 1]}.", f"Then they went to the {TOPICS[n]}."
    ),
    "equal alerts that are passed on": lambda n: [
        ("get_alert", {"id": n}, "The disk is almost full.", False),
        ("post_message", {"channel": "ops", "text": "The disk is almost full."}, {"id": 500 + n}, False),
    ],
    "a status that is passed on": lambda n: [
        ("get_status", {}, "All systems are working well.", False),
        ("post_status", {"text": "All systems are working well."}, "ok", False),
    ],
}


@pytest.mark.parametrize("run", HEALTHY.values(), ids=HEALTHY)
def test_look_alikes_pass(app, run):
    assert first_refused(app, map(run, range(len(TOPICS))), "s") is None


def test_a_job_that_fails_once_a_day_passes(server, app):
    for _ in range(8):
        assert passes(app, migration(), "s")
        server.clock.advance(86_400)


def test_customers_are_counted_apart(app):
    assert all(passes(app, migration(), customer_id=topic) for topic in TOPICS)
    doom(app, customer_id="ann")
    assert passes(app, migration(), customer_id="bob")


def test_runs_that_overlap_count_once(app):
    for tool, args, output, failed in migration():
        assert all(app.guard(topic, tool_name=tool, tool_args=args).is_success for topic in TOPICS)
        for topic in TOPICS:
            app.guard(topic, results=[{"output": output, "error": failed}])
    assert passes(app, migration())


@pytest.mark.parametrize(("session", "named"), [("s", True), ("s", False), (None, True)])
def test_a_run_that_wakes_itself_is_refused(app, session, named):
    assert 5 < first_refused(app, map(wake, range(20)), session, named=named) <= 8


def test_it_may_wake_itself_in_other_words(app):
    parts = (
        ["Seen.", "Noted.", "Got it."],
        ["It is still blocked.", "We wait for the vendor.", "No news yet."],
    )
    notes = [" ".join(pair) for pair in itertools.product(*parts)] * 3
    random.Random(1).shuffle(notes)
    assert first_refused(app, (wake(n, *notes[n : n + 2]) for n in range(20)), "s")


def test_a_trial_run_ends_the_refusal_or_doubles_it(server, app):
    doom(app)
    assert not any(passes(app, migration()) for _ in range(3))
    server.clock.advance(301)
    assert passes(app, migration())
    assert "in 10 min" in play(app, migration())[-1]["message"]
    server.clock.advance(601)
    assert passes(app, migration(works=True))
    assert all(passes(app, migration()) for _ in range(4))
    assert len(wait_until(app.events)) == 1


@pytest.mark.parametrize("is_live", [True, False])
def test_a_resume_ends_the_refusal(any_server, any_app, is_live):
    doom(any_app)
    (trip,) = wait_until(any_app.events)
    for _ in range(0 if is_live else 3):
        any_server.clock.advance(3000)
        assert passes(any_app, migration()) and not passes(any_app, migration())

    resumed = any_app.admin.post(
        f"/api/sessions/{trip['session_id']}/resume", params={"app_id": any_app.app_id}
    )

    assert resumed.is_success
    assert all(passes(any_app, migration()) for _ in range(3))


def test_shadow_mode_records_one_trip_and_refuses_nothing(app):
    app.set_policy(spiral={"mode": "shadow", "max_repeated_runs": 2})
    assert first_refused(app, (migration() for _ in range(6)), "s") is None
    assert [event["shadow"] for event in wait_until(app.events)] == [True]


@pytest.mark.parametrize(
    ("spiral", "refused"),
    [
        ({"sensitivity": "eager"}, 5),
        ({"max_repeated_runs": 2}, 3),
        ({"ignore_tools": ["bash"]}, None),
        ({"mode": "off"}, None),
    ],
)
def test_settings(app, spiral, refused):
    app.set_policy(spiral=spiral)
    assert first_refused(app, (migration() for _ in range(8)), "s") == refused


def test_two_servers_share_a_busy_task(new_stores):
    stores = new_stores("redis")
    with ThreadServer(**stores) as one, ThreadServer(**stores) as other:
        app = one.new_app()
        twin = type(app)(other.url, app.app_id, app.key, app.admin_key)
        wait_until(lambda: twin.guard().is_success)
        with ThreadPoolExecutor(8) as pool:
            runs = list(pool.map(lambda n: play((app, twin)[n % 2], migration()), range(24)))
        assert all("allowed" in answer and not answer.get("degraded") for run in runs for answer in run)

        assert not all(passes((app, twin)[n % 2], migration()) for n in range(13))
        assert not passes(app, migration()) and not passes(twin, migration())
        twin.close()
