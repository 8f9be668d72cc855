"""The long-lived parts of one server process."""

import time
from collections.abc import Callable

from runguard.accounts.audit_log import AuditLog
from runguard.accounts.cap_cache import CustomerCaps
from runguard.accounts.key_cache import KeyCache
from runguard.accounts.policy_urls import UrlOpener
from runguard.accounts.price_refresh import PriceRefresh
from runguard.accounts.provider_keys import ProviderKeyOpener
from runguard.accounts.rate_limit import RateLimiter
from runguard.accounts.setup.status import SetupStatus
from runguard.alerts.channels import Channels
from runguard.alerts.sending.sender import Sender
from runguard.common.bodies.memory_budget import MemoryBudget
from runguard.common.cohorts import Cohorts
from runguard.common.egress import Egress
from runguard.db.database import Database
from runguard.guard.controls import Controls
from runguard.guard.service import Guard
from runguard.history.run_history import RunHistory
from runguard.history.stopped_spend import StoppedSpend
from runguard.history.writer import HistoryWriter
from runguard.keyring import Keyring
from runguard.proxy.links import Links
from runguard.settings import Settings
from runguard.state.failover import Stores
from runguard.tracing.guard import TracedGuard
from runguard.tracing.spans import Tracer
from runguard.upgrade import upgrade_state


class Services:
    def __init__(
        self, settings: Settings, clock: Callable[[], float] = time.time, tracer: Tracer | None = None
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.tracer = tracer
        self.database = Database(settings)
        self.state = Stores(settings, clock)
        self.keys = KeyCache(self.database, self.state.copies)
        self.customer_caps = CustomerCaps(self.database, self.state.copies)
        self.stops = self.keys.stops
        self.audit_log = AuditLog(self.database, self.keys.outage)
        self.setup_status = SetupStatus(self.database, clock)
        memory = self.body_memory = MemoryBudget(settings.body_memory_mib << 20)
        self.guard = (Guard if tracer is None else TracedGuard)(
            self.state, self.setup_status, self.customer_caps, self.stops, clock, lambda: memory.is_contended
        )
        self.links = Links(self.state)
        self.rate_limiter = RateLimiter(clock)
        self.cohorts = Cohorts()
        self.egress = Egress(settings.allow_private_urls)
        self.prices = PriceRefresh(self.database, self.egress, settings.prices_url, clock)
        keyring = self.keyring = Keyring(settings)
        self.urls = UrlOpener(keyring)
        self.provider_keys = ProviderKeyOpener(keyring)
        self.sender = Sender(self.database, self.egress, keyring, settings.public_url, clock)
        self.channels = Channels(settings, self.database, keyring, self.sender, clock)
        self.history = HistoryWriter(
            self.database, self.guard, self.keys, settings.store_timeout_seconds, self.sender.wake
        )
        self.runs = RunHistory(self.database, self.history, self.guard.sessions, self.stops, clock)
        self.stopped_spend = StoppedSpend(
            self.database, self.keys, self.guard.sessions, self.history, settings.store_timeout_seconds, clock
        )
        self.controls = Controls(
            self.keys, self.guard, self.audit_log, self.stopped_spend.keep_now, self.runs.release, clock
        )

    async def upgrade_state(self) -> None:
        await upgrade_state(self.settings, self.database, self.state, self.clock)

    async def close(self) -> None:
        if self.tracer is not None:
            await self.tracer.close()
        await self.egress.close()
        await self.state.close()
        self.database.close()
