"""Stores a charge whatever happens to its request. A charge names its hold, so sending it again is harmless."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from msgspec.structs import replace

from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Decision

_RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, *[8] * 75)
_SHUTDOWN_SECONDS = 2
_MOST_SETTLING = 10_000

log = logging.getLogger(__name__)

_settling: set[asyncio.Task[None]] = set()


async def settle(guard: Guard, charge: Request) -> Decision | None:
    """Try once. If that fails or is cancelled, return None and keep sending it."""
    decision = None
    try:
        decision = await _stored(guard, charge)
    finally:
        if decision is None:
            settle_later(guard, _without_hold(charge))
    return decision


def _without_hold(charge: Request) -> Request:
    """A hold that is taken late might outlive its stream."""
    if charge.step.reserve_usd is None:
        return charge
    step = replace(charge.step, reserve_usd=None, least_reserve_usd=None, only=None, judged=False)
    return replace(charge, step=step)


def settle_later(guard: Guard, charge: Request) -> None:
    """For a request that is being torn down, and can wait for nothing."""

    async def retry() -> None:
        for pause in _RETRY_SECONDS:
            if await _stored(guard, charge):
                return
            if len(_settling) > _MOST_SETTLING:
                break
            await asyncio.sleep(pause)
        log.error("A model call could not be charged, because the state store stayed unavailable.")

    start(retry())


def start(work: Coroutine[Any, Any, None]) -> None:
    """In the background, where a shutdown gives it a moment to finish."""
    task = asyncio.create_task(work)
    _settling.add(task)
    task.add_done_callback(_settling.discard)


async def finish_settling() -> None:
    """Give the requests that a shutdown has cut off a moment to be charged, before the store is closed."""
    await asyncio.sleep(0)
    if pending := [task for task in _settling if task.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(pending, timeout=_SHUTDOWN_SECONDS)


async def _stored(guard: Guard, charge: Request) -> Decision | None:
    try:
        decision = await guard.decide(charge)
    except (StoreUnavailableError, StoreBusyError):
        return None
    return None if decision.is_unchecked else decision
