"""What the background work costs, by Redis's own count, which includes the commands inside scripts."""

import pytest

from runguard.accounts.queries import ensure_account
from runguard.db.schema import migrate
from runguard.services import Services
from runguard.settings import Settings
from runguard.state.failover import Stores
from tests.state.accounts import flush
from tests.support.servers import PATIENT, Clock, ThreadServer
from tests.support.state import app_of

ACCOUNTS = 20
NOT_COUNTED = ("info", "config")  # the test's own


@pytest.fixture
async def worker(nodes, tmp_path):
    flush(nodes)
    settings = Settings(data_dir=tmp_path, redis_url=nodes[0].user_url, database_url=None, **PATIENT)
    services = Services(settings, Clock())
    await services.database.write(migrate, services.settings)
    for number in range(ACCOUNTS):
        await services.database.write(ensure_account, str(number), services.clock())
    await two_seconds(services)
    yield services
    await services.close()


async def two_seconds(worker):
    """The jobs that may visit Redis, each at least as often as in a server."""
    await worker.keys.poll()
    await worker.customer_caps.publish()
    await worker.state.patrol(worker.keys.account_ids)
    await worker.history.drain()


def commands(nodes):
    """Since the last call."""
    stats = [item for node in nodes for item in node.run("INFO", "commandstats").items()]
    for node in nodes:
        node.run("CONFIG", "RESETSTAT")
    return sum(
        each["calls"] for name, each in stats if not name.removeprefix("cmdstat_").startswith(NOT_COUNTED)
    )


async def test_an_idle_minute_costs_a_few_commands_a_second_however_many_accounts_there_are(nodes, worker):
    commands(nodes)
    for _ in range(30):
        await two_seconds(worker)
    assert 30 <= commands(nodes) <= 6 * 60


async def test_a_readiness_probe_costs_one_command(nodes, worker):
    commands(nodes)
    await worker.state.ping()
    assert commands(nodes) == 1


async def test_what_a_dead_server_left_is_found_in_one_round_of_the_accounts(nodes, worker, connect):
    dead = connect(nodes[0].url).other(worker.keys.account_ids[0])
    await dead.balance()
    dead.stores.of(dead.number).sync_soon = lambda: None  # it dies before its next sync
    await dead.charge(3, history=b"trip")
    assert await worker.state.sql.pending(10) == []
    for _ in range(ACCOUNTS):
        await worker.state.patrol(worker.keys.account_ids)
    assert [row.items for row in await worker.state.sql.pending(10)] == [[(b"trip", True)]]


def test_a_reader_finds_a_dead_servers_trip_at_once(nodes, tmp_path, monkeypatch):
    async def never(*_):
        pass

    flush(nodes)
    monkeypatch.setattr(Stores, "patrol", never)
    settings = {"data_dir": tmp_path, "redis_url": nodes[0].user_url}
    with ThreadServer(**settings) as alive, ThreadServer(**settings) as dead:
        app = dead.new_app()
        app.guard("first")
        dead.services.state.of(app_of(dead, app).account_id).sync = never
        trip = app.trip()
        events = app.admin.get(f"{alive.url}/api/events").json()["events"]
        assert [event["id"] for event in events] == [trip["event_id"]]
