"""Redis applies a commit, and its answer never arrives."""

from runguard.state.base import Applied, StoreUnavailableError
from tests.outage.support import CAPS, assert_spent, charge
from tests.support.backends import LocalRedis
from tests.support.servers import ThreadServer


def test_a_charge_that_only_the_void_commit_has_still_counts(tmp_path, monkeypatch):
    with LocalRedis() as redis, ThreadServer(data_dir=tmp_path, redis_url=redis.url) as server:
        app, state = server.new_app(budget=CAPS), server.services.state
        charge(app, 1)
        commit, accounts = state.redis.commit, []

        async def unanswered_once(account, sent, entry=None):
            result = await commit(account, sent, entry)
            if isinstance(result, Applied) and sent.query.charge_id and not accounts:
                accounts.append(account)
                raise StoreUnavailableError("Redis does not answer.")
            return result

        async def away(*_):
            raise StoreUnavailableError("The database is away.")

        with monkeypatch.context() as patch:
            patch.setattr(state.sql, "sync", away)
            patch.setattr(state.redis, "commit", unanswered_once)
            assert charge(app, 2).status_code == 200
            server.run(state.of(accounts[0]).save())  # the stream is closed before the outbox is read
        server.run(state.of(accounts[0]).sync())
        assert_spent(app, 3)
