"""Runs the work on a large body in a thread, so that it does not hold up other requests.

A thread lets go of the GIL only between calls into C, so each of those must stay short.
"""

import asyncio
import contextlib
import ctypes
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar, TypeVarTuple

from runguard.common.bodies.large_bodies import allowance, pause

_THREADS = 4  # so that one slow body does not queue the rest; more would crowd out the event loop
_SWITCH_SECONDS = 0.0005  # the event loop waits this long for the GIL after each system call
_TURN_SECONDS, _PAUSE_SECONDS = 0.03, 0.005
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's

T = TypeVar("T")
Args = TypeVarTuple("Args")

_threads = ThreadPoolExecutor(_THREADS, "large-body")


async def off_loop_if_large(work: Callable[[*Args], T], *args: *Args) -> T:
    """Run `work` in a thread if the request is large. It must not change state shared with other requests."""
    return work(*args) if allowance() is None else await off_loop(work, *args)


async def off_loop(work: Callable[[*Args], T], *args: *Args) -> T:
    _prepare_process()
    return await asyncio.get_running_loop().run_in_executor(
        _threads, copy_context().run, lambda: _with_pauses(work, *args)
    )


def _with_pauses(work: Callable[[*Args], T], *args: *Args) -> T:
    turn_began = time.perf_counter()

    def pause_if_due() -> None:
        nonlocal turn_began
        if time.perf_counter() - turn_began > _TURN_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            turn_began = time.perf_counter()

    pause.set(pause_if_due)
    result = work(*args)
    pause_if_due()
    return result


@cache
def _prepare_process() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    if sys.platform == "linux":
        # By default, glibc raises its thresholds and keeps freed blocks of up to 32 MiB for each thread.
        with contextlib.suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 4 << 20)
