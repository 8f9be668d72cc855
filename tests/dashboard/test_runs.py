import pytest

from tests.dashboard import stories
from tests.support.backends import LocalRedis
from tests.support.servers import ThreadServer


def listed(page, section=None):
    lists = [part for part in page.all(".run-list") if section in (None, part["id"])]
    return [session_id for part in lists for session_id in part.texts(".cover")]


def spend(app, session_id, usd, **body):
    app.guard(session_id, tool_name="read", usage={"model": "gpt-4o", "cost_usd": usd}, **body)


def test_runs_are_listed_by_state_filtered_and_sorted_by_cost(any_server, sign_in):
    app = any_server.new_app()
    spend(app, "old", 1)
    any_server.clock.advance(600)
    spend(app, "dear", 6, customer_id="acme")
    spend(app, "cheap", 0.5)
    stories.spent_budget(app, "runaway")
    admin = sign_in(app)
    page = admin.open("/runs")
    states = {state: listed(page, state) for state in ("live", "halted", "ended")}
    assert states == {"live": ["cheap", "dear"], "halted": ["runaway"], "ended": ["old"]}
    assert page.all("tbody")[0].all("tr")[1].texts("td")[:6] == [
        *("dear shop", "Live", "acme", "read gpt-4o", "1 call", "$6.00")
    ]
    by_cost = page.all("th")[5].link("Spend")
    assert listed(admin.open(by_cost), "live") == ["dear", "cheap"]
    assert listed(admin.open("/runs", customer_id="acme")) == ["dear"]
    assert listed(admin.open("/runs", state="ended")) == ["old"]
    assert "No run matches" in admin.open("/runs", session_id="nobody").text
    assert admin.open(page.link("dear")).stats["Left"] == "$4.00"


def test_an_ended_run_shows_its_summary_peaks_and_own_trips(any_server, sign_in):
    app = any_server.new_app(budget={"max_calls": 20})
    spend(app, "s", 2.5, run_id="first")
    trip = app.trip(run_id="first")
    any_server.clock.advance(600)
    app.trip(tool_name="weather", run_id="second")
    any_server.clock.advance(3 * 3600)
    admin = sign_in(app)
    page = admin.open(admin.open("/runs").all(".cover")[-1]["href"])
    assert (page.stats["Spent"], page.stats["Calls"], page.stats["Trips"]) == ("$2.50", "3", "1")
    peaks = page.all(".peaks")[0].texts("li")
    assert "Session spend $2.50 of $10.00" in peaks and "Tool calls 4 of 20" in peaks
    assert [cover["href"] for cover in page.all(".cover")] == [f"/trips/{trip['event_id']}"]
    assert sign_in(any_server.new_app()).open(page.url.path).status == 404
    any_server.clock.advance(31 * 86_400)
    assert sign_in(app).open(page.url.path).status == 404


def test_a_halted_run_is_resumed_from_the_list(app, admin):
    stories.spent_budget(app)
    page = admin.submit(admin.open("/runs", sort="cost"), "Resume session", {"add_usd": "5"})
    assert page.url.params["sort"] == "cost" and listed(page, "live") == ["s"]
    assert app.guard(tool_name="read").status_code == 200


def test_every_run_is_reached_by_paging(app, admin):
    for number in range(55):
        app.guard(f"s{number}", tool_name="read")
    page = admin.open(admin.open("/runs").link("All live runs"))
    assert len({*listed(page), *listed(admin.open(page.link("Next page")))}) == 55


@pytest.mark.parametrize("name", ["state", "sort", "peaks", "cursor"])
def test_a_wrong_filter_is_named(admin, name):
    page = admin.open("/runs", **{name: "nonsense"})
    assert page.status == 422 and name in page.texts(".problem")[0]


def test_the_longest_session_id_is_stopped_from_the_list(any_app, sign_in):
    session_id = "é" * 255 + "z"
    assert any_app.guard(session_id, tool_name="read").status_code == 200
    admin = sign_in(any_app)
    admin.submit(admin.open("/runs"), "Stop")
    assert any_app.guard(session_id, tool_name="read").json()["reason"] == "stopped"


def test_without_redis_the_list_warns_and_stop_still_works(tmp_path, sign_in):
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
        app = server.new_app()
        admin = sign_in(app)
        spend(app, "s", 1)
        assert listed(admin.open("/runs")) == ["s"]
        redis.stop()
        page = admin.submit(admin.open("/runs"), "Stop")
        assert "The session store is not answering" in page.text and listed(page, "halted") == ["s"]
        assert app.guard(tool_name="read").json()["reason"] == "stopped"
        assert admin.open("/apps/shop/policy").status == 200
