"""Follows the primary that Redis Sentinel names. Each sentinel is watched apart, so a silent one delays nothing."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from redis.asyncio import Redis
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.exceptions import AuthenticationError, ResponseError

from runguard.infra.redis_url import Address, RedisUrl, show_address
from runguard.store.state.base import DEADLINE_SECONDS
from runguard.store.state.redis.discovery import ASK_SECONDS, client_options
from runguard.store.state.stall_timer import TICK_SECONDS, StallTimer

_POLL_SECONDS = 1  # in case an announcement is missed
_DOUBT_SECONDS = 2 * _POLL_SECONDS
_NO_EPOCH = -1


class _View(NamedTuple):
    """What one sentinel says."""

    epoch: int = _NO_EPOCH  # which every failover raises
    primary: Address | None = None
    problem: str = "does not answer"


class _OneSentinel(Sentinel):
    epoch = _NO_EPOCH

    def check_master_state(self, state: dict[str, Any], service_name: str) -> bool:
        self.epoch = state["config-epoch"]
        # The sentinel that leads a failover lists the old primary under the new epoch until it has finished.
        return "failover_in_progress" not in state["flags"] and super().check_master_state(
            state, service_name
        )

    async def view(self, service: str) -> _View:
        self.epoch = _NO_EPOCH
        try:
            primary = await self.discover_master(service)
        except MasterNotFoundError:  # whose text would describe the whole client
            if self.epoch != _NO_EPOCH:
                return _View(self.epoch, problem="says that the primary is down or being replaced")
            await self.sentinels[0].sentinel_masters()  # raises the reason, if asking failed
            return _View(problem="knows no service of that name")
        return _View(self.epoch, primary)


class SentinelDiscovery:
    def __init__(
        self, url: RedisUrl, options: Mapping[str, Any], on_primary: Callable[[Address], Awaitable[None]]
    ) -> None:
        self.name = sentinel_name(url)
        self._service = url.service or ""
        self._options = sentinel_options(url, options) | client_options(ASK_SECONDS)
        self._on_primary = on_primary
        self._addresses = list(dict.fromkeys(url.addresses))
        self._views: dict[Address, _View] = {}
        self._clients: dict[Address, Redis] = {}  # of the sentinels that answer
        self._followed = _View()
        self._doubted_at = float("-inf")
        self._first_wait: StallTimer | None = None

    async def run(self) -> None:
        await asyncio.gather(*map(self._watch, self._addresses), return_exceptions=True)

    def doubt(self) -> None:
        self._doubted_at = time.monotonic()

    async def wait_for_first_answers(self) -> None:
        """All callers share one deadline. After it, nobody waits for a sentinel again."""
        if (stall := self._first_wait) is None:
            stall = self._first_wait = StallTimer()
            stall.restart(time.monotonic())
        while self._followed.primary is None and len(self._views) < len(self._addresses):
            if stall.tick(time.monotonic()) >= DEADLINE_SECONDS - 2 * TICK_SECONDS:
                return
            await asyncio.sleep(TICK_SECONDS)

    async def is_replacing_primary(self) -> bool:
        """Asked afresh. Sentinels announce a new primary up to a second after they have promoted it."""
        asked = (client.sentinel_master(self._service) for client in self._clients.values())
        return any(
            "failover_in_progress" in state["flags"]
            if (state["ip"], state["port"]) == self._followed.primary
            else state["config-epoch"] > self._followed.epoch
            for state in await asyncio.gather(*asked, return_exceptions=True)
            if isinstance(state, dict)
        )

    def explain(self) -> str:
        problems = (f"{show_address(at)} {self._views.get(at, _View()).problem}" for at in self._addresses)
        return f"{self.name} cannot be found: {'; '.join(problems)}."

    async def _watch(self, address: Address) -> None:
        while True:
            try:
                await self._listen(address)
            except AuthenticationError:
                problem = "refuses the login: check sentinel_password and sentinel_username in the URL"
            except Exception as error:  # whatever answers at that address, the others must still be heard
                problem = f"cannot be asked ({str(error).partition(', with args')[0].rstrip('. ')})"
            self._clients.pop(address, None)
            await self._consider(address, _View(problem=problem))
            await asyncio.sleep(_POLL_SECONDS)

    async def _listen(self, address: Address) -> None:
        sentinel = _OneSentinel([address], sentinel_kwargs=self._options)
        async with sentinel, sentinel.sentinels[0].pubsub() as announcements:
            # A primary that was replaced while alive takes writes for some seconds more, and then loses them.
            await announcements.subscribe("+switch-master")
            while True:
                await self._consider(address, await sentinel.view(self._service))
                self._clients[address] = sentinel.sentinels[0]
                with contextlib.suppress(ResponseError):  # a user who may not subscribe still polls
                    await announcements.get_message(timeout=_POLL_SECONDS)

    async def _consider(self, address: Address, view: _View) -> None:
        self._views[address] = view
        views = [self._views.get(each, _View()) for each in self._addresses]
        newest = max(views, key=lambda each: (each.epoch, each.primary is not None))
        # An older epoch comes from a sentinel that missed a failover, unless all of them were set up anew.
        is_credible = (
            newest.epoch >= self._followed.epoch
            or all(each.primary == newest.primary for each in views)
            or time.monotonic() - self._doubted_at < _DOUBT_SECONDS
        )
        if newest.primary is not None and is_credible:
            before, self._followed = self._followed, newest
            if newest.primary != before.primary:
                await self._on_primary(newest.primary)


def sentinel_name(url: RedisUrl) -> str:
    return f"Redis under Sentinel as {url.service}"


def sentinel_options(url: RedisUrl, options: Mapping[str, Any]) -> dict[str, Any]:
    """The sentinels share Redis's TLS options, and have a login of their own."""
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    return {"ssl": url.plain.startswith("rediss:"), **tls, **url.sentinel_login}
