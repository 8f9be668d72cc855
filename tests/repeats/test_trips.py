"""The trip of a refused task: its runs, its page and its erasure."""

from tests.dashboard.visitor import Visitor
from tests.history.erasure.work import erase_customer
from tests.repeats.runs import doom, migration, passes, play
from tests.support.backends import wait_until


def refuse(app, **more):
    """Three runs, each in a session of its own, and the trip of the fourth."""
    app.set_policy(spiral={"max_repeated_runs": 2})
    answers = [play(app, migration(), f"night-{n}", **more)[-1] for n in range(4)]
    assert "night-0" not in str(answers[-1])
    return wait_until(app.events)[0]["id"]


def sessions_in(app, trip):
    return [run["session_id"] for run in app.admin.get(f"/api/events/{trip}").json()["evidence"]["runs"]]


def test_an_erased_session_leaves_the_trip_and_the_streak(any_app):
    trip = refuse(any_app)
    assert sessions_in(any_app, trip) == ["night-0", "night-1", "night-2"]

    asked = {"app_id": any_app.app_id, "erase": True}
    any_app.admin.delete("/api/sessions/night-1", params=asked).raise_for_status()

    assert sessions_in(any_app, trip) == ["night-0", "night-2"]
    assert passes(any_app, migration())


def test_an_erased_customer_leaves_no_streak(app):
    refuse(app, customer_id="ann")
    erase_customer(app, "ann")
    assert passes(app, migration(), customer_id="ann")


def test_the_page_links_the_runs_and_offers_more_repeats(app):
    trip, admin = refuse(app), Visitor(app.url)
    admin.sign_in(app.admin_key)
    page = admin.open(f"/trips/{trip}")
    assert page.texts("h1") == ["One task kept ending on the same error"]
    assert admin.open(page.link("night-1")).status == 200

    admin.submit(page, "Allow more repeats")

    assert all(passes(app, migration()) for _ in range(4))
    admin.http.close()


def test_a_task_that_fails_again_after_a_success_trips_again(server, app):
    refuse(app)
    server.clock.advance(301)
    assert passes(app, migration(works=True))
    doom(app)
    wait_until(lambda: len(app.events()) == 2)


def test_runs_on_one_server_take_one_round_trip_a_step(server, app, monkeypatch):
    store, trips = server.services.state.usual, []
    passes(app, migration("login", works=True), "s")

    def counted(call):
        async def count(account, asked, *more):
            trips.extend(key for key in getattr(asked, "query", asked).keys[:1] if ":" in key)
            return await call(account, asked, *more)

        return count

    for name in ("read", "commit"):
        monkeypatch.setattr(store, name, counted(getattr(store, name)))

    for works in (True, False, False, True):
        assert passes(app, migration(works=works), "s")
    assert len(trips) == 4 * 6
