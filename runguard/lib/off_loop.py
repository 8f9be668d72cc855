"""Runs the work on a large body in a thread, so that it does not hold up other requests.

A thread lets go of the GIL only between calls into C, so each of those must stay short.
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar, TypeVarTuple

from runguard.lib.large_bodies import allowance

_THREADS = 4  # so that one slow body does not queue the rest; more would crowd out the event loop
_SWITCH_SECONDS = 0.0005  # the event loop waits this long for the GIL after each system call

T = TypeVar("T")
Args = TypeVarTuple("Args")

_threads = ThreadPoolExecutor(_THREADS, "large-body")


async def off_loop_if_large(work: Callable[[*Args], T], *args: *Args) -> T:
    """For work on the current request. It must change nothing that other requests use."""
    return work(*args) if allowance() is None else await off_loop(work, *args)


async def off_loop(work: Callable[[*Args], T], *args: *Args) -> T:
    if sys.getswitchinterval() > _SWITCH_SECONDS:
        sys.setswitchinterval(_SWITCH_SECONDS)
    context = copy_context()
    return await asyncio.get_running_loop().run_in_executor(_threads, lambda: context.run(work, *args))
