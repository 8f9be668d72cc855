"""What the background work costs, by Redis's own count, which includes the commands inside scripts."""

import pytest

from runguard.infra.settings import Settings
from runguard.runtime.services import Services
from runguard.store.schema import migrate
from tests.store.conftest import RedisBackend
from tests.store.steps import KEY, KEYS, change
from tests.store.test_spend_queue import row
from tests.support.servers import Clock

NOT_COUNTED = ("info", "config", "cluster")  # the test's own, and the slot map, which keeps its own time


@pytest.fixture(params=["standalone", "cluster"])
def redis(request):
    return RedisBackend(request.getfixturevalue(request.param))


@pytest.fixture
async def worker(redis, tmp_path, closing):
    services = Services(Settings(data_dir=tmp_path, redis_url=redis.nodes[0].url, database_url=None), Clock())
    closing(services.state)
    await services.database.write(migrate)
    await services.state.ping()
    await one_second(services)
    yield services
    services.database.close()


async def one_second(worker):
    """The jobs that visit Redis, each at least as often as in a server."""
    worker.clock.advance(1)
    worker.guard.has_queued_spend = True
    await worker.keys.poll()
    await worker.trip_writer.drain(routine=True)
    await worker.spend_writer.drain_if_due()


def commands(redis):
    """Since the last call."""
    stats = [item for node in redis.nodes for item in node.run("INFO", "commandstats").items()]
    for node in redis.nodes:
        node.run("CONFIG", "RESETSTAT")
    return sum(
        each["calls"] for name, each in stats if not name.removeprefix("cmdstat_").startswith(NOT_COUNTED)
    )


async def test_an_idle_minute_costs_a_few_commands_a_second(redis, worker):
    commands(redis)
    for _ in range(60):
        await one_second(worker)
    assert 3 * 64 <= commands(redis) <= 4 * 60


async def test_a_readiness_probe_costs_one_command_for_each_node(redis, worker):
    commands(redis)
    await worker.state.ping()
    assert commands(redis) == len(redis.nodes)


async def test_one_request_leads_to_its_own_shard_only(redis, worker):
    await worker.state.sessions.commit(KEY, change(spend=[row(1)]))
    commands(redis)
    await one_second(worker)
    assert commands(redis) < 32
    assert await worker.state.spend.batches() == []


async def test_what_a_dead_server_left_is_found_within_a_minute(redis, worker, closing):
    dead = closing(redis.open())
    await dead.sessions.commit(KEYS[0], change(events=[b"trip"], spend=[row(1)]))
    trips, spend = worker.state.trips, worker.state.spend
    assert (await trips.oldest(256, routine=True), await spend.batches(routine=True)) == ([], [])
    for seconds, read in (
        (30, lambda: trips.oldest(256, routine=True)),
        (30, lambda: spend.batches(routine=True)),
    ):
        worker.clock.advance(seconds)
        assert [len(await read()) for _ in range(2)] == [1, 1]  # and again, until it is removed


async def test_a_reader_finds_another_servers_trip_at_once(redis, worker, closing):
    await closing(redis.open()).sessions.commit(KEY, change(events=[b"trip"]))
    await worker.trip_writer.catch_up()
    assert not any(node.run("XLEN", key) for node in redis.nodes for key in node.run("KEYS", "*:events"))
