"""Looking into a ThreadServer's state store, and putting things there."""

from runguard.guard.counters import spans_at
from runguard.state.base import Change, Commit, Query, StoreUnavailableError, pack


def app_of(server, app):
    return server.services.keys.known(app.key).app


def spent_today(server, app):
    """The app's Balance, as its daily cap would see it."""
    stored, now = app_of(server, app), server.clock()
    query = Query(now, counters=[spans_at(now)["day"].counter(stored.uid)])
    return server.run(server.services.state.read(stored.account_id, query)).balances[0]


async def commit_history(services, account_id, history):
    """As the guard does."""
    commit = Commit(Query(history.at), change=Change(history.at), history=pack(history))
    await services.state.commit(account_id, commit)


def take_store_away(server, monkeypatch):
    """For a shared server, whose store cannot really be stopped."""
    stores = server.services.state
    lane = stores.redis._first_lane if stores.redis else stores.sql._lane
    monkeypatch.setattr(lane, "fault", StoreUnavailableError("It is down."))
