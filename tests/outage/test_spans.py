"""Spans through several servers, and while stores are away."""

import pytest

from runguard.state.base import Applied, StoreUnavailableError
from tests.observing.exports import ROOMY, Agent, bill, runs, send
from tests.outage.support import becomes


def test_a_trace_that_is_split_over_servers_is_one_run(site):
    apps, agent = site.new_app(budget=ROOMY), Agent()
    spans = [*agent.loop(6), agent.root("chat-1")]
    for number, span in enumerate(spans * 2):
        send(apps[number % 2], span)
    becomes(lambda: [(run["session_id"], run["calls"]) for run in runs(apps[0])], [("chat-1", 6)])
    assert (bill(apps[0]), len(apps[0].events())) == (6, 1)


@pytest.mark.parametrize("has_database", [True, False])
def test_a_trace_goes_on_while_stores_are_away(site, has_database):
    (app, _), agent = site.new_app(budget=ROOMY), Agent()
    spans = agent.loop(6)
    send(app, *spans[:4])
    with site.without(site.redis, *(() if has_database else (site.postgres,))):
        send(app, *spans[:4])
        send(app, *spans[2:], agent.root("chat-1"))
    send(app, *spans[2:], agent.root("chat-1"))
    becomes(lambda: (bill(app), len(app.events())), (6, 1))
    assert [(run["session_id"], run["calls"]) for run in runs(app)] == [("chat-1", 6)]


def test_a_batch_whose_commit_gets_no_answer_counts_once(site, monkeypatch):
    (app, _), redis, failed = site.new_app(budget=ROOMY), site.servers[0].services.state.redis, []
    commit = redis.commit

    async def unanswered_once(account, sent, entry=None):
        result = await commit(account, sent, entry)
        if isinstance(result, Applied) and sent.query.charge_id and not failed:
            failed.append(account)
            raise StoreUnavailableError("Redis does not answer.")
        return result

    monkeypatch.setattr(redis, "commit", unanswered_once)
    send(app, *Agent().loop(5))
    becomes(lambda: (bill(app), len(app.events()), len(runs(app))), (5, 1, 1))
