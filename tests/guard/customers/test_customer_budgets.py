"""Customers' caps through the guard API."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.customers import set_caps
from tests.support.servers import ProcessServer


def left(app, customer_id, session_id=None):
    answer = app.guard(session_id or f"asks for {customer_id}", customer_id=customer_id, call_count=0)
    return answer.json()["budget"].get("customer_remaining_usd")


def test_a_new_chat_gives_no_fresh_budget_but_a_new_day_does(server):
    app = server.new_app(budget={"customer_daily_usd": 3})
    app.guard("first", customer_id="acme", usage={"cost_usd": 3})
    refused = app.guard("second", customer_id="acme", tool_name="search")
    assert (refused.status_code, refused.json()["evidence"]["limit"]) == (409, "customer_daily_usd")
    assert (left(app, "globex"), left(app, None)) == ("3", None)
    server.clock.advance(86_400)
    assert left(app, "acme") == "3"


def test_own_caps_replace_the_policys_one_by_one(server):
    app = server.new_app(budget={"customer_daily_usd": 1, "customer_monthly_usd": 8})
    set_caps(app, "acme", daily_usd=5)
    assert (left(app, "acme"), left(app, "globex")) == ("5", "1")
    set_caps(app, "acme", daily_usd=50)
    assert left(app, "acme") == "8"
    set_caps(app, "acme")
    assert left(app, "acme") == "1"


@pytest.mark.parametrize(
    "cap",
    [
        lambda app: set_caps(app, "acme", daily_usd=5),
        lambda app: app.set_policy(budget={"customer_monthly_usd": 5}),
    ],
    ids=["own", "policy"],
)
def test_a_new_cap_counts_earlier_spend(app, cap):
    app.guard(customer_id="acme", usage={"cost_usd": "3.75"})
    cap(app)
    assert left(app, "acme") == "1.25"


@pytest.mark.parametrize(
    ("sent", "named"), [(42, "42"), (" acme ", "acme"), ("a/b\nc", "a/b\nc"), ("nul\0", "nul\0")]
)
def test_a_cap_finds_its_customer_however_the_id_is_written(app, sent, named):
    set_caps(app, named, daily_usd=0)
    assert app.guard(customerId=sent, tool_name="search").status_code == 409


@pytest.mark.parametrize("sent", ["{{$vars.user}}", "user-${id}", "undefined", "x" * 257, {"id": 1}])
def test_an_unfit_id_is_refused(app, sent):
    answer = app.guard(customer_id=sent, tool_name="search")
    assert (answer.status_code, answer.json()["detail"].partition(":")[0]) == (422, "customer_id")


def test_200_holds_over_two_servers_with_room_for_50_allow_exactly_50(stores):
    with (
        ProcessServer(**stores) as first,
        ProcessServer(**stores) as second,
    ):
        app = first.new_app(budget={"customer_daily_usd": 5})
        apps = [app, second.same_app(app)]

        def hold(n):
            return apps[n % 2].guard(f"chat-{n}", customer_id="acme", reserve_usd="0.1").status_code

        with ThreadPoolExecutor(200) as pool:
            assert Counter(pool.map(hold, range(200))) == {200: 50, 409: 150}
        assert app.guard(customer_id="globex", reserve_usd=5).status_code == 200
