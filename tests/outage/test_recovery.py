"""What the database decided in Redis's place counts once, also when Redis is back."""

import itertools
from decimal import Decimal

import pytest

from tests.outage.support import CALL, CAPS, assert_spent, charge, halt, is_halted, runs
from tests.support.customers import spend_by_customer


def test_a_local_halt_is_stored_with_its_trip_and_can_be_resumed(site):
    app, other = site.new_app()
    app.guard(**CALL)
    with site.without(site.redis):
        event_id = halt(app)["event_id"]

    answer = other.guard(tool_name="anything").json()
    assert (answer["halt"], answer["event_id"], answer.get("degraded")) == (True, event_id, None)
    assert [(event["id"], event["halt"]) for event in app.events()] == [(event_id, True)]
    timeline = app.admin.get(f"/api/events/{event_id}").json()["timeline"]
    assert [step["allowed"] for step in timeline] == [True, False]  # those that the database decided
    assert [(run["state"], run["calls"]) for run in runs(app)] == [("halted", 2)]
    other.admin.post("/api/sessions/s/resume").raise_for_status()
    assert other.guard(tool_name="anything").status_code == 200
    assert runs(other)[0]["state"] != "halted"
    with site.without(site.redis):
        assert not is_halted(app)
    assert app.guard(tool_name="anything else").status_code == 200


def test_trips_and_spend_can_be_read_meanwhile(site):
    app, other = site.new_app()
    with site.without(site.redis):
        charge(app, 2)
        event_id = app.trip()["event_id"]
        assert ([event["id"] for event in other.events()], spend_by_customer(other)) == (
            [event_id],
            {"ann": 2},
        )


def test_a_half_finished_loop_goes_on_elsewhere(site):
    app, other = site.new_app()
    with site.without(site.redis):
        assert [app.guard(**CALL).status_code for _ in range(2)] == [200, 200]
    assert other.guard(**CALL).status_code == 409


def test_two_servers_lose_none_of_a_session_and_its_customer_gets_it_all(site):
    app, other = site.new_app(budget=CAPS)
    charge(app, 1, tool_name="first")
    with site.without(site.redis):
        for usd, door in ((2, app), (4, other), (8, app), (16, other)):
            assert door.guard(usage={"cost_usd": usd}, tool_name=f"tool_{usd}").json()["local"]
    assert_spent(app, 31)
    assert [(run["calls"], Decimal(run["cost_usd"])) for run in runs(app)] == [(5, 31)]


def in_phases(site, act):
    """Before the outage, during it, and after it."""
    act(0)
    with site.without(site.redis):
        act(1)
    act(2)


@pytest.mark.parametrize(("taken", "settled"), [(0, 1), (0, 2), (1, 1), (1, 2)])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_hold_counts_once_and_is_let_go(site, taken, settled, elsewhere):
    app, other = site.new_app(budget=CAPS)
    hold = {}

    def act(phase):
        if phase == taken:
            hold.update(app.guard(reserve_usd=5, customer_id="ann").json())
        elif phase == settled:
            assert app.guard("t", tool_name="t").json()["budget"]["app_remaining_usd"] == "95"
        if phase >= settled:
            charge(other if elsewhere else app, 2, hold["hold_id"]).raise_for_status()

    in_phases(site, act)
    assert_spent(app, 2)


@pytest.mark.parametrize("phases", list(itertools.combinations_with_replacement(range(3), 2))[1:5])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_charge_with_an_idempotency_key_counts_once(site, phases, elsewhere):
    apps, answers = site.new_app(budget=CAPS), []

    def act(phase):
        for app, when in zip((apps[0], apps[elsewhere]), phases, strict=True):
            if when == phase:
                answers.append(charge(app, 3, key="once", **CALL).json())

    in_phases(site, act)
    assert_spent(apps[0], 3)
    if phases[0] == phases[1]:  # an answer is kept only in the store that gave it
        assert answers[0] == answers[1]
        assert [run["calls"] for run in apps[0].session()["runs"]] == [1]


def test_a_key_with_another_body_is_refused_locally(site):
    app = site.servers[0].new_app()
    with site.without(site.redis):
        charge(app, 1, key="once")
        assert charge(app, 2, key="once").json()["code"] == "idempotency_conflict"


def test_a_store_that_flaps_loses_nothing(site):
    apps = site.new_app(budget=CAPS)
    try:
        for step in range(100):
            if step % 10 == 0:
                site.redis.run("CONFIG", "SET", "maxmemory", step // 10 % 2)
            charge(apps[step % 3 % 2], "0.5", key=step % 2 and f"k{step}").raise_for_status()
    finally:
        site.redis.run("CONFIG", "SET", "maxmemory", 0)
    site.wait_until_well()
    assert_spent(apps[0], 50)


def test_a_store_that_comes_back_empty_gets_the_whole_session(site):
    app, other = site.new_app()
    halt(app, run_id="halted")
    charge(app, 1)
    with site.without(site.redis, redis_keeps_data=False):
        charge(app, 2)
    answer = other.guard(run_id="halted", tool_name="anything").json()
    assert (answer["halt"], answer["budget"]["spent_usd"]) == (True, "3")


@pytest.mark.parametrize("erased", ["customer", "session"])
def test_an_erasure_reaches_what_the_database_decided(site, erased):
    app, other = site.new_app(budget=CAPS)
    charge(app, 1)
    with site.without(site.redis):
        charge(app, 2)
        halt(app)
    path = {"customer": f"/api/apps/{app.app_id}/customers/ann", "session": "/api/sessions/s?erase=true"}
    other.admin.delete(path[erased]).raise_for_status()

    assert (app.events(), runs(app)) == ([], [])
    assert spend_by_customer(app) == {None if erased == "customer" else "ann": 3}
    with site.without(site.redis):
        answer = app.guard(**CALL).json()
    assert (answer["allowed"], answer["budget"]["spent_usd"]) == (True, "0")


def test_a_server_that_stops_stores_what_it_has_in_memory(site, monkeypatch):
    app, _ = site.new_app(budget=CAPS)
    with site.new_server(app) as leaving:
        monkeypatch.setattr("runguard.state.sync._PAUSE_SECONDS", 3600)
        with site.without(site.postgres, site.redis):
            assert charge(leaving, 2).json()["local"]
    monkeypatch.undo()
    assert_spent(app, 2)


def test_many_holds_are_settled_elsewhere(site):
    app, other = site.new_app(budget=CAPS)
    with site.without(site.redis):
        hold_ids = [app.guard(reserve_usd=0.1, customer_id="ann").json()["hold_id"] for _ in range(20)]
    for hold_id in hold_ids:
        charge(other, "0.05", hold_id).raise_for_status()
    assert_spent(app, 1)
