"""`rig` is a server's parts with no background work and a clock that stands still, so each test sets the order."""

import time
import uuid

import msgspec
import pytest

from runguard.infra.settings import Settings
from runguard.runtime.services import Services
from runguard.store import accounts
from runguard.store.schema import migrate
from runguard.store.state.base import scoped_key
from runguard.wire import Trip, TripEvent
from tests.alerts.receiver import Receiver


class Rig:
    def __init__(self, stores):
        self.now = float(int(time.time()))
        self.settings = {"redis_url": None, "database_url": None, "secret_key": None} | stores
        self.settings |= {"allow_private_urls": True, "public_url": "https://guard.example/"}
        self.servers = []

    async def start(self):
        self.main = self.server()
        await self.main.database.write(migrate)
        account_id = await self.main.database.write(accounts.ensure_account, "acme", self.now)
        await self.main.keys.change(accounts.create_app, account_id, "shop", self.now)
        self.app = self.main.keys.app(account_id, "shop")
        return self

    def server(self, **settings):
        self.servers.append(Services(Settings(**self.settings | settings), lambda: self.now))
        return self.servers[-1]

    async def channel(self, url, kind="webhook", server=None):
        channel, _ = await (server or self.main).channels.create(self.app, kind, url, "R" * 32)
        return channel

    async def trip(self, count=1, **fields):
        """Queue trips as the guard does, and store them."""
        fields = {"reason": "spiral", "detail": "The same call 3 times.", "tool_name": "search"} | fields
        events = [
            TripEvent(uuid.uuid4().hex, self.now - (count - n) / 1000, "d", "r", evidence={}, **fields)
            for n in range(count)
        ]
        await self.enqueue(events)
        return events

    async def enqueue(self, events):
        encoded = [msgspec.json.encode(Trip(self.app.uid, "s", event)) for event in events]
        await self.main.state.trips.add(scoped_key(self.app.uid, "s"), encoded, [])
        await self.main.trip_writer.drain()

    async def start_sending(self, server=None):
        sender = (server or self.main).sender
        sender.wake()
        await sender.dispatch()
        return sender

    async def send(self, after=0, server=None):
        self.now += after
        await (await self.start_sending(server)).settle(120)

    async def deliveries(self, channel, server=None):
        return await (server or self.main).channels.deliveries(self.app, channel.id, 500)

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
def receivers():
    made = []

    def make(*answers, **options):
        made.append(Receiver(*answers, **options))
        return made[-1]

    yield make
    for receiver in made:
        receiver.close()
