"""`rig` is a server's parts with no background work and a clock that stands still, so each test sets the order."""

import time
import uuid
from decimal import Decimal

import msgspec
import pytest

from runguard.accounts import queries as accounts
from runguard.accounts.reach import Reach
from runguard.alerts.deliveries import DeliveryFilter
from runguard.alerts.queueing.caps import queue_cap_alerts
from runguard.alerts.sending import transport
from runguard.common.limits import PERIODS, SCOPES, Limit
from runguard.db.schema import migrate
from runguard.guard.history import History
from runguard.services import Services
from runguard.settings import Settings
from runguard.wire import CapUse, Trip, TripEvent
from tests.alerts.receiver import Receiver
from tests.support.servers import PATIENT
from tests.support.state import commit_history


class Rig:
    def __init__(self, stores):
        self.now = float(time.time() // 86400 * 86400 + 3600)  # far from the end of a daily cap
        self.settings = {"redis_url": None, "database_url": None, "secret_key": None} | PATIENT | stores
        self.settings |= {"allow_private_urls": True, "public_url": "https://guard.example/"}
        self.servers = []

    async def start(self):
        self.main = self.server()
        await self.main.database.write(migrate, self.main.settings)
        account_id = await self.main.database.write(accounts.ensure_account, "acme", self.now)
        await self.main.keys.change(accounts.create_app, account_id, "shop", self.now)
        self.app = self.main.keys.app(Reach(account_id), "shop")
        return self

    def server(self, **settings):
        self.servers.append(Services(Settings(**self.settings | settings), lambda: self.now))
        return self.servers[-1]

    async def channel(self, url, kind="webhook", server=None):
        channel, _ = await (server or self.main).channels.create(self.app, kind, url, "R" * 32)
        return channel

    async def trip(self, count=1, **fields):
        """Queue trips as the guard does, and store them. Unless a tool is named, each has a cause of its own."""
        usual = {"reason": "spiral", "detail": "The same call 3 times.", "evidence": {}}
        events = [
            TripEvent(
                uuid.uuid4().hex,
                self.now - (count - n) / 1000,
                "d",
                "r",
                **usual | {"tool_name": f"tool-{uuid.uuid4().hex}"} | fields,
            )
            for n in range(count)
        ]
        await self.enqueue(events)
        return events

    def use(self, spent, cap=100, customer_id=None, period="day"):
        setting = Limit(SCOPES["app" if customer_id is None else "customer"], PERIODS[period]).setting
        began = PERIODS[period].began(self.now)
        return CapUse(self.app.uid, setting, customer_id, began, Decimal(spent), Decimal(cap))

    async def report(self, *uses, server=None):
        return await (server or self.main).database.write(queue_cap_alerts, uses, self.now)

    async def enqueue(self, events):
        encoded = [msgspec.json.encode(Trip(self.app.uid, "s", event)) for event in events]
        await commit_history(self.main, self.app.account_id, History(self.now, trips=encoded))
        await self.main.history.drain_all(self.app.account_id)

    async def start_sending(self, server=None):
        sender = (server or self.main).sender
        sender.wake()
        await sender.dispatch()
        return sender

    async def send(self, after=0, server=None):
        self.now += after
        await (await self.start_sending(server)).settle(120)

    async def deliveries(self, channel, server=None):
        found, _ = await (server or self.main).channels.deliveries(
            self.app, channel.id, DeliveryFilter(limit=500)
        )
        return found

    async def delivery(self, channel, server=None):
        (only,) = await self.deliveries(channel, server)
        return only

    async def close(self):
        for server in self.servers:
            await server.sender.stop(0.01)
            await server.close()


@pytest.fixture
async def rig(new_stores):
    rig = await Rig(new_stores()).start()
    yield rig
    await rig.close()


@pytest.fixture
async def any_rig(stores):
    rig = await Rig(stores).start()
    yield rig
    await rig.close()


@pytest.fixture
def receivers(monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 120)  # a receiver hangs for as long as its test wants
    made = []

    def make(*answers, **options):
        made.append(Receiver(*answers, **options))
        return made[-1]

    yield make
    for receiver in made:
        receiver.close()
