"""The benchmark's outage, short and untimed."""

import pytest

from benchmarks import outage
from tests.support.backends import new_database, redis_sentinel
from tests.support.servers import ProcessServer


@pytest.mark.parametrize("ending", ["thaw", "failover"])
def test_two_servers_guard_through_an_outage(tmp_path, postgres_url, ending):
    with redis_sentinel(sentinels=1) as group:
        settings = {
            "redis_url": group.url,
            "database_url": new_database(postgres_url),
            "secret_key": "k" * 32,
            "store_timeout_seconds": 0.5,
        }
        recover = group.primary.thaw if ending == "thaw" else group.fail_over
        with (
            ProcessServer(data_dir=tmp_path, **settings) as one,
            ProcessServer(data_dir=tmp_path, **settings) as two,
        ):
            outcome = outage.run([one, two], group.primary.freeze, recover, seconds=1.5, agents=8)

    assert outcome.local_answers and not outcome.failures
    assert outcome.loops_stopped == outcome.halts_kept == len(outcome.loops)
    assert outcome.trips == dict.fromkeys(outcome.loops, 1)
    assert (set(outcome.stored_usd.values()), outcome.held_usd) == ({outcome.reported_usd}, 0)
