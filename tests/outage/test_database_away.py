"""Without the database Redis decides alone, and without both each server decides from its memory."""

import pytest

from tests.faults.support import is_checked
from tests.outage.support import CALL, CAPS, assert_spent, becomes, bought, buy, charge, halt, is_halted, runs
from tests.support.customers import spend_by_customer


def trips(app):
    return sorted(event["id"] for event in app.events())


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_redis_decides_alone_and_everything_is_stored_once_afterwards(request, fault):
    site = request.getfixturevalue("site" if fault == "down" else "impatient_site")
    app, other = apps = site.new_app(budget={"app_daily_usd": 20})
    assert bought(apps, 4) == 4

    with (site.without if fault == "down" else site.frozen)(site.postgres):
        event_id = halt(app)["event_id"]
        assert is_halted(other)
        assert all(is_checked(charge(door, 2, key="once", session_id="repeats")) for door in apps)
        answers = [buy(apps[n % 2]) for n in range(17)]

    assert [(each["allowed"], each.get("degraded")) for each in answers] == [
        (n < 14, None) for n in range(17)
    ]
    for door in apps:
        becomes(lambda door=door: spend_by_customer(door), {"ann": 20})
        assert trips(door) == sorted([event_id, *(answer["event_id"] for answer in answers[13:])])
    site.restart_redis()
    assert (bought(apps, 2), is_halted(other)) == (0, True)


def test_a_server_that_starts_meanwhile_shares_the_cap(site):
    app, _ = site.new_app(budget={"app_daily_usd": 6})
    assert bought([app], 2) == 2
    with site.without(site.postgres), site.new_server(app) as newcomer:
        assert bought([newcomer, app], 8) == 4
    becomes(lambda: spend_by_customer(app), {"ann": 6})


def test_an_account_that_is_first_used_meanwhile_is_guarded(site):
    app, other = site.new_app(budget=CAPS)
    with site.without(site.postgres):
        charge(app, 3).raise_for_status()
        event_id = halt(app)["event_id"]
    assert_spent(other, 3)
    assert (trips(other), is_halted(other)) == ([event_id], True)


def test_redis_goes_on_deciding_alone_on_new_connections(site):
    apps = site.new_app(budget={"app_daily_usd": 6})
    assert bought(apps, 2) == 2
    with site.without(site.postgres):
        assert bought(apps, 2) == 2
        site.redis.run("CLIENT", "KILL", "TYPE", "normal")
        assert bought(apps, 6) == 2
    becomes(lambda: spend_by_customer(apps[0]), {"ann": 6})


def test_what_redis_loses_meanwhile_is_stored_by_the_servers(site):
    app, other = site.new_app(budget=CAPS)
    charge(app, 1)
    with site.without(site.postgres):
        charge(app, 2), charge(other, 4)
        event_id = halt(app)["event_id"]
        site.redis.run("FLUSHALL")
        charge(app, 8), charge(other, 16)
        assert is_halted(app)
    assert_spent(app, 31)
    assert (trips(other), is_halted(other)) == ([event_id], True)


def test_postgres_alone_shares_caps_sessions_and_halts(site_without_redis):
    app, other = apps = site_without_redis.new_app(budget={"app_daily_usd": 6})
    assert [door.guard(**CALL).status_code for door in (app, other, app)] == [200, 200, 409]
    halt(app, "looping")
    assert is_halted(other, "looping")
    assert (bought(apps, 10), spend_by_customer(other)) == (6, {"ann": 6})


@pytest.mark.parametrize("kind", ["site", "site_without_redis"])
class TestInMemory:
    @pytest.fixture
    def deployed(self, request, kind):
        return request.getfixturevalue(kind)

    @pytest.fixture
    def outage(self, deployed):
        return deployed.without(*filter(None, [deployed.postgres, deployed.redis]))

    def test_a_cap_goes_on_from_its_last_total(self, deployed, outage):
        app, other = deployed.new_app(budget={"app_daily_usd": 10})
        assert bought([app], 4) == 4
        with outage:
            answers = [buy(app) for _ in range(8)]
        assert [(each["allowed"], each["local"]) for each in answers] == [(n < 6, True) for n in range(8)]
        becomes(lambda: spend_by_customer(other), {"ann": 10})
        assert bought([app, other], 2) == 0

    def test_halts_and_loops_go_on_and_are_stored(self, deployed, outage):
        app, other = deployed.new_app()
        before = halt(app, "halted")["event_id"]
        app.guard("looping", **CALL), app.guard("looping", **CALL)
        with outage:
            assert is_halted(app, "halted")
            assert app.guard("looping", **CALL).status_code == 409
            during = halt(app, "looping")["event_id"]
        becomes(lambda: trips(other), sorted([before, during]))
        assert [run["state"] for run in runs(other)] == ["halted"] * 2
        assert all(is_halted(door, session) for door in (other, app) for session in ("halted", "looping"))

    def test_what_two_servers_count_apart_is_added_up_once(self, deployed, outage):
        app, other = apps = deployed.new_app(budget=CAPS)
        hold_id = app.guard(reserve_usd=9, customer_id="ann").json()["hold_id"]
        charge(app, 1, key="before")
        with outage:
            for door in apps:
                charge(door, 1, key="before"), charge(door, 2, hold_id), charge(door, 4, key="during")
            charge(app, 8), charge(other, 16)
        charge(other, 4, key="during").raise_for_status()
        assert_spent(app, 31)

    def test_a_second_outage_starts_from_the_newer_totals(self, deployed, outage):
        app, other = deployed.new_app(budget=CAPS)
        with outage:
            charge(app, 1)
        charge(other, 2)
        assert_spent(app, 3)
        with deployed.without(*filter(None, [deployed.postgres, deployed.redis])):
            assert charge(app, 4).json()["budget"]["app_remaining_usd"] == "93"
        assert_spent(other, 7)
