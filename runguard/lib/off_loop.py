"""Runs the work on a large body in a thread, so that it does not hold up other requests.

A thread lets go of the GIL only between calls into C, so each of those must stay short.
"""

import asyncio
import contextlib
import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar, TypeVarTuple

from runguard.lib.large_bodies import allowance, begin_turn, give_way

_THREADS = 4  # so that one slow body does not queue the rest; more would crowd out the event loop
_SWITCH_SECONDS = 0.0005  # the event loop waits this long for the GIL after each system call
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's

T = TypeVar("T")
Args = TypeVarTuple("Args")

_threads = ThreadPoolExecutor(_THREADS, "large-body")


async def off_loop_if_large(work: Callable[[*Args], T], *args: *Args) -> T:
    """For work on the current request. It must change nothing that other requests use."""
    return work(*args) if allowance() is None else await off_loop(work, *args)


async def off_loop(work: Callable[[*Args], T], *args: *Args) -> T:
    _prepare_process()
    context = copy_context()

    def run() -> T:
        begin_turn()
        result = context.run(work, *args)
        give_way()
        return result

    return await asyncio.get_running_loop().run_in_executor(_threads, run)


@cache
def _prepare_process() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    if sys.platform == "linux":
        # Left alone, glibc learns to keep freed blocks of up to 32 MiB, and does so for each thread.
        with contextlib.suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 4 << 20)
