"""The background work of every server process. All of it is safe to do from several at once."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio.to_thread

from runguard.accounts.audit import prune_audit
from runguard.accounts.key_rotation import rotate_secrets
from runguard.accounts.policy_urls import prune_urls
from runguard.accounts.queries import create_first_account
from runguard.accounts.setup.activity import prune_activity
from runguard.alerts.deliveries import prune_alerts
from runguard.common.steady_clock import SteadyClock
from runguard.db.database import DatabaseUnavailableError
from runguard.db.schema import migrate
from runguard.history.runs.storage import prune_runs
from runguard.history.spend.spikes import watch_for_spikes
from runguard.history.spend.storage import prune_spend
from runguard.history.tombstones import prune_tombstones
from runguard.history.trips.events import prune_events
from runguard.proxy.lapsed_holds import charge_lapsed_holds
from runguard.services import Services
from runguard.state.base import StoreBusyError, StoreUnavailableError

_STARTUP_SECONDS = 10
_UPGRADE_ATTEMPTS = 3  # on stores that answer, before the server serves all the same
_SHUTDOWN_SECONDS = 3

log = logging.getLogger(__name__)

# Called with the guard key and the admin key of a new database's first account.
Welcome = Callable[[str, str], None]


class Jobs:
    def __init__(self, services: Services, welcome: Welcome | None = None) -> None:
        self._services = services
        self._welcome = welcome
        self._steady_clock = SteadyClock(services.clock())
        self._is_migrating = self._is_migrated = False
        self._has_tried = asyncio.Event()
        self._may_upgrade = asyncio.Event()
        self._may_serve = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        services = self._services
        if services.settings.database_url is not None and services.settings.secret_key is None:
            log.warning(
                "RUNGUARD_SECRET_KEY is not set, so alert channels and the URLs in policies are encrypted with a key "
                "in this machine's data folder, and no other machine can use them. A deployment must set it."
            )
        if services.state.redis is not None:  # the database is not migrated yet
            await self._attempt(services.state.ping)
        await services.keys.start()
        await services.customer_caps.start()
        tasks = [
            asyncio.create_task(job)
            for job in (
                self._every(1, self._follow_database),
                self._upgrade_state(),
                self._every(1, services.database.probe),
                self._every(3, services.history.drain, wake=services.guard.tripped),
                self._every(2, lambda: services.state.patrol(services.keys.account_ids)),
                self._every(1, services.state.limit_memory),
                self._every(services.sender.seconds_to_wait, services.sender.dispatch, services.sender.woken),
                self._every(2, self.charge_lapsed_holds),
                self._every(
                    5, lambda: watch_for_spikes(services.database, services.clock(), services.sender.wake)
                ),
                self._every(30, services.runs.end_idle),
                self._every(600, services.stopped_spend.renew),
                self._every(600, lambda: rotate_secrets(services.database, services.keyring)),
                self._every(10, services.customer_caps.publish),
                self._every(2, services.setup_status.flush),
                self._every(2, services.audit_log.flush),
                self._every(5, services.prices.run),
                self._every(600, self.prune_unless_clock_leapt),
            )
        ]
        try:
            await self._wait_until_ready()
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            flushes = [services.setup_status.flush, services.audit_log.flush]
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*map(self._attempt, flushes)), _SHUTDOWN_SECONDS)
            await services.sender.stop(_SHUTDOWN_SECONDS)

    async def charge_lapsed_holds(self) -> None:
        services = self._services
        if self._may_serve.is_set():
            now = self._steady_clock.trusted_now(services.clock())
            await charge_lapsed_holds(services.guard, services.keys, now)

    async def prune_unless_clock_leapt(self) -> None:
        now = self._services.clock()
        if self._steady_clock.trusted_now(now) == now:
            await self.prune()

    async def prune(self) -> None:
        services = self._services
        await self._attempt(lambda: services.state.sweep(services.keys.account_ids))
        await services.database.write(prune_activity, services.clock())
        await services.database.write(prune_alerts, services.clock())
        await services.database.write(prune_tombstones, services.clock())
        await services.database.write(prune_urls, services.clock())
        for prune_some in (prune_events, prune_spend, prune_runs, prune_audit):
            while await services.database.write(prune_some, services.clock()):
                pass

    async def _wait_until_ready(self) -> None:
        """Stores that answer are brought up to date first, however long that takes."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_tried.wait(), _STARTUP_SECONDS)
        if self._is_migrating:
            await self._has_tried.wait()
        if self._is_migrated:
            await self._may_serve.wait()
            await self._attempt(self._services.prices.follow)

    async def _upgrade_state(self) -> None:
        await self._may_upgrade.wait()
        state = self._services.state
        for attempts in itertools.count(1):
            if await self._attempt(self._services.upgrade_state):
                break
            if attempts >= _UPGRADE_ATTEMPTS:
                self._may_serve.set()
            await asyncio.sleep(min(attempts, 30))  # a store that was only slow is trusted again meanwhile
            while not (await self._attempt(state.ping) and await self._attempt(state.sql.ping)):
                self._may_serve.set()
                await asyncio.sleep(1)
        self._may_serve.set()

    async def _follow_database(self) -> None:
        try:
            if not self._is_migrated:
                # With no deadline, unlike other queries: a migration takes as long as it takes.
                await self._attempt(lambda: anyio.to_thread.run_sync(self._prepare, abandon_on_cancel=True))
            if self._is_migrated:
                self._may_upgrade.set()
            await self._services.keys.poll()
            if not self._services.keys.outage.is_ongoing:
                await self._services.customer_caps.poll()
        finally:
            self._has_tried.set()

    def _prepare(self) -> None:
        with self._services.database.transaction(write=True) as connection:
            self._is_migrating = True
            migrate(connection, self._services.settings)
            keys = self._welcome and create_first_account(connection, self._services.clock())
        self._is_migrated = True
        if self._welcome and keys:
            self._welcome(*keys)

    async def _every(
        self,
        seconds: float | Callable[[], float],
        job: Callable[[], Awaitable[object]],
        wake: asyncio.Event | None = None,
    ) -> None:
        wake = wake or asyncio.Event()
        if job != self._follow_database:
            await self._has_tried.wait()
        while True:
            wake.clear()
            succeeded = await self._attempt(job)
            # The pause lets a storm of trips be stored in batches, and spares a database that is down.
            await asyncio.sleep(0.05 if succeeded else 1)
            with contextlib.suppress(TimeoutError):
                # Not wait_for, which on Python 3.11 swallows a cancellation that coincides with a wake.
                async with asyncio.timeout(seconds() if callable(seconds) else seconds):
                    await wake.wait()

    async def _attempt(self, job: Callable[[], Awaitable[object]]) -> bool:
        try:
            await job()
        except DatabaseUnavailableError as error:
            self._services.keys.outage.failed(error)
        except StoreUnavailableError as error:
            self._services.state.failed(error)
        except StoreBusyError:
            pass
        except Exception:
            log.exception("A background job failed, and will be tried again.")
        else:
            return True
        return False
