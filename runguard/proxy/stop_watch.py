"""Ends a wait on a provider when someone stops the agent that it is for."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

STOP_CHECK_SECONDS = 0.25  # with a second for a stop to reach this server, a stream ends within two


class StoppedError(Exception):
    pass


@contextlib.asynccontextmanager
async def until_stopped(is_stopped: Callable[[], bool]) -> AsyncIterator[None]:
    """Cancels its block, and raises StoppedError."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if is_stopped():
            scope.reschedule(loop.time())
        else:
            timer = loop.call_later(STOP_CHECK_SECONDS, check)

    timer = loop.call_later(STOP_CHECK_SECONDS, check)
    try:
        async with asyncio.timeout(None) as scope:
            yield
    except TimeoutError:
        if scope.expired():
            raise StoppedError from None
        raise
    finally:
        timer.cancel()
