"""One event loop for the process, in a thread of its own, that makes every request.

Sync and async callers share its code and connections, and a deadline holds whatever a socket or a name
lookup does.
"""

import asyncio
import atexit
import contextlib
import os
import selectors
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import aiohttp

T = TypeVar("T")


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        """Python's thread pools take no work once it has begun to exit, which is when usage gets its last try."""
        if threading.main_thread().is_alive():
            return await super().getaddrinfo(host, port, **options)
        return socket.getaddrinfo(host, port, **options)


class _Background:
    def __init__(self) -> None:
        # Use poll: a forked child would share epoll's kernel state, and could corrupt it.
        self.loop = _Loop(getattr(selectors, "PollSelector", selectors.SelectSelector)())
        self._http: aiohttp.ClientSession | None = None
        threading.Thread(target=self.loop.run_forever, name="runguard-client", daemon=True).start()

    async def run(self, work: Callable[[aiohttp.ClientSession], Coroutine[Any, Any, T]]) -> T:
        if self._http is None:
            self._http = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        return await work(self._http)

    def close(self) -> None:
        if self._http is not None:
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._http.close(), self.loop).result(1)


# A forked child inherits its parent's entry, without the thread, and must leave its sockets alone.
_by_process: dict[int, _Background] = {}
_starting = threading.Lock()


def submit(work: Callable[[aiohttp.ClientSession], Coroutine[Any, Any, T]]) -> Future[T]:
    pid = os.getpid()
    if pid not in _by_process:
        with _starting:
            if pid not in _by_process:
                _by_process[pid] = _Background()
    background = _by_process[pid]
    return asyncio.run_coroutine_threadsafe(background.run(work), background.loop)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that blocks in place of suspending. This is how sync callers use the async code."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        value: T = finished.value
        return value
    except RuntimeError as error:
        # A coroutine turns a tool's own StopIteration into this.
        if isinstance(error.__cause__, StopIteration) and error.args == ("coroutine raised StopIteration",):
            raise error.__cause__ from None
        raise
    raise AssertionError("blocking code was suspended")


@atexit.register
def _close() -> None:
    if background := _by_process.pop(os.getpid(), None):
        background.close()
