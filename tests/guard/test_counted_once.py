"""The right customer pays, and an answer that several report counts once."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from aiohttp import web

from tests.proxy.agents import ask, user
from tests.support.upstream import Upstream

LONG_ID, SHORT_ID = "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG", "chatcmpl-123"
TOKENS = {"model": "gpt-4o", "input_tokens": 400_000, "output_tokens": 0}  # a dollar


def spend_by(app, group):
    rows = app.admin.get("/api/usage", params={"group_by": group}).json()["rows"]
    return {row[group]: Decimal(row["cost_usd"]) for row in rows}


def spent(app, session):
    return Decimal(app.session(session)["checks"]["budget"]["spent_usd"])


def test_each_request_names_its_customer_or_has_the_sessions_latest(any_app):
    for customer in ("ann", "bob", None, "ann", None, None):
        any_app.guard(customer_id=customer, usage={"cost_usd": 1})
    assert spend_by(any_app, "customer_id") == {"ann": 4, "bob": 2}


def test_one_customers_spent_cap_does_not_refuse_the_next_customer_of_the_session(any_server):
    app = any_server.new_app(budget={"customer_daily_usd": 1})
    app.guard(run_id="1", customer_id="ann", usage={"cost_usd": 1})
    statuses = [
        app.guard(run_id=who, customer_id=who, tool_name="search").status_code for who in ("bob", "ann")
    ]
    assert statuses == [200, 409]


@pytest.mark.parametrize(
    ("response_id", "reports", "dollars"),
    [
        (LONG_ID, ["proxy s", "adapter s"], 1),
        (LONG_ID, ["adapter s", "proxy s"], 1),
        (LONG_ID, ["proxy s", "adapter t", "adapter t", "adapter s"], 1),
        (LONG_ID, ["adapter t", "proxy s"], 1),
        (LONG_ID, ["adapter s", "adapter s"], 1),
        (LONG_ID, ["proxy s", "proxy s"], 2),
        (LONG_ID, ["adapter s", "proxy s", "proxy s"], 2),
        (SHORT_ID, ["proxy s", "adapter s", "proxy s", "adapter s"], 2),
        (SHORT_ID, ["adapter s", "adapter s"], 2),
    ],
)
def test_an_answer_counts_once_in_the_app_and_once_in_each_session(any_server, response_id, reports, dollars):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}
    answer = {"id": response_id, "model": "gpt-4o", "choices": [choice], "usage": {"prompt_tokens": 400_000}}
    with Upstream(lambda request: web.json_response(answer)) as upstream:
        app = any_server.new_app(openai_upstream=upstream.url)
        for number, (who, session) in enumerate(map(str.split, reports)):
            if who == "proxy":
                ask(app, "chat", [user(f"Job {number}")], session).raise_for_status()
            else:
                app.guard(session, usage=TOKENS | {"response_id": response_id}).raise_for_status()

    assert spend_by(app, "model") == {"gpt-4o": dollars}
    assert {spent(app, report[-1]) for report in reports} == {dollars}
    left = app.guard("new", tool_name="search").json()["budget"]["app_remaining_usd"]
    assert Decimal(left) == 100 - dollars


def test_an_answer_of_one_app_hides_nothing_in_another(any_server):
    for app in (any_server.new_app(name, "one account") for name in ("one", "two")):
        app.guard(usage=TOKENS | {"response_id": LONG_ID})
        assert spent(app, "s") == 1


def test_parallel_answers_with_one_id_are_each_charged_before_they_end(any_server):
    with Upstream() as upstream, ThreadPoolExecutor(20) as pool:
        app = any_server.new_app(openai_upstream=upstream.url)
        list(pool.map(lambda n: ask(app, "chat", session=f"s{n}").raise_for_status(), range(60)))
    assert spend_by(app, "model") == {"gpt-4o": 60 * Decimal("0.00045")}
