"""While Redis is silent, all servers decide together through the database."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.support import another_app, at_once, is_checked, readiness
from tests.outage.support import CAPS, assert_spent, becomes, bought, buy, charge, halt, is_halted
from tests.proxy.agents import REFUSED, Agent, looping
from tests.support.backends import LocalRedis, wait_until
from tests.support.customers import spend_by_customer
from tests.support.servers import DEAD_URL, IMPATIENT, ProcessServer


def test_three_servers_share_a_cap_and_a_killed_one_loses_nothing(settings, upstream):
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(LocalRedis())
        settings |= IMPATIENT | {"redis_url": redis.url, "openai_upstream": upstream.url}
        servers = [stack.enter_context(ProcessServer(**settings)) for _ in range(3)]
        free = {"gpt-4o": {"input_mtok": 0, "output_mtok": 0}}
        app = another_app(servers[0], budget={"app_monthly_usd": 50, "prices": free})
        *survivors, doomed = apps = [app, *(server.same_app(app) for server in servers[1:])]
        assert bought(apps, 10) == 10

        redis.freeze()
        answers = at_once(lambda n: buy(apps[n % 3]), range(21))
        assert all(answer["allowed"] and answer["local"] for answer in answers)
        trips, upstream.script = {halt(doomed, "by the API")["event_id"]}, looping
        with pytest.raises(REFUSED):
            Agent(doomed, "chat", session="by the proxy").run()
        assert buy(doomed)["allowed"]
        servers[2].stop(signal.SIGKILL)

        assert all(is_halted(door, "by the API") for door in survivors)
        answers = at_once(lambda n: buy(survivors[n % 2]), range(60))
        assert sum(answer["allowed"] for answer in answers) == 18
        trips |= {answer["event_id"] for answer in answers if answer.get("event_id")}
        redis.thaw()

        wait_until(lambda: all(readiness(server)[1] == "ok" for server in servers[:2]))
        wait_until(lambda: all(is_checked(door.guard("probe")) for door in survivors))
        becomes(lambda: spend_by_customer(app).get("ann"), 50)
        events = app.events(limit=100)
        assert [event["session_id"] for event in events if event["id"] not in trips] == ["by the proxy"]
        assert len(events) == len(trips) + 1
        assert all(is_halted(door, "by the API") for door in survivors)
        assert bought(survivors, 4) == 0


@pytest.mark.parametrize("waiting", [8, 30], ids=["room is left", "the cap is reached meanwhile"])
def test_a_stall_just_past_the_timeout_frees_no_money(impatient_site, waiting):
    """Redis then runs the commits that it was sent, although the database has decided them too."""
    site = impatient_site
    apps = site.new_app(budget={"app_daily_usd": 20})
    assert bought(apps, 5) == 5

    with site.frozen(site.redis):
        answers = at_once(lambda n: buy(apps[n % 2]), range(waiting))

    assert all(answer["local"] for answer in answers)
    assert 5 + sum(answer["allowed"] for answer in answers) + bought(apps, 20) == 20
    becomes(lambda: spend_by_customer(apps[0]), {"ann": 20})


def test_a_stall_within_the_timeout_is_only_waited_for(site):
    apps = site.new_app(budget={"app_daily_usd": 20})
    assert bought(apps, 5) == 5

    with ThreadPoolExecutor(30) as pool:
        site.redis.run("CLIENT", "PAUSE", 600)
        answers = list(pool.map(lambda n: buy(apps[n % 2]), range(30)))

    assert not any(answer.get("degraded") for answer in answers)
    assert (sum(answer["allowed"] for answer in answers), spend_by_customer(apps[0])) == (15, {"ann": 20})


def test_charges_that_redis_takes_in_late_count_once(impatient_site):
    site = impatient_site
    apps = site.new_app(budget=CAPS)
    hold_id = apps[0].guard(reserve_usd=9, customer_id="ann").json()["hold_id"]
    charge(apps[1], 1)
    charge(apps[0], 1)
    late = [(apps[0], 2, hold_id), (apps[1], 4, None, "a key"), (apps[0], 8), (apps[1], 16)]
    with site.frozen(site.redis):
        assert all(at_once(lambda each: charge(*each).json()["local"], late))
    for each in late[:2]:
        charge(*each).raise_for_status()
    assert_spent(apps[0], 32)


def test_a_repeat_is_not_given_a_hold_that_only_the_frozen_redis_granted(impatient_site):
    site = impatient_site
    app, _ = site.new_app(budget={"app_daily_usd": 10})
    body, key = {"session_id": "s", "reserve_usd": 6}, {"Idempotency-Key": "once"}
    with site.new_server(app, redis_url=DEAD_URL.replace("http", "redis")) as cut_off:
        app.guard(tool_name="first")  # its server now knows enough to commit without reading
        with site.frozen(site.redis):
            assert cut_off.guard("rival", reserve_usd=6).json()["allowed"]
            assert app.http.post("/api/guard", json=body, headers=key).status_code == 409
    assert app.http.post("/api/guard", json=body, headers=key).status_code == 409
