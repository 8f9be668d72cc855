"""Whether the current request has a large body, and how many JSON values that may still build."""

import math
import threading
import time
from contextvars import ContextVar
from dataclasses import dataclass

LARGE_BYTES = 128 << 10
MAX_VALUES = 1_000_000  # each takes far more memory than its text
MAX_CONTAINERS = 335_000  # that are not empty; within MAX_VALUES, only those of one item each can be more
UNCOUNTED_BYTES = 2 * MAX_CONTAINERS  # a shorter text cannot pass either limit
SLICE = 1 << 16  # bytes or characters for one call into C

_TURN_SECONDS = 0.03
_PAUSE_SECONDS = 0.005


@dataclass(slots=True)
class Allowance:
    """JSON inside a body's strings counts too, once it is read."""

    most_values: int = MAX_VALUES
    values: int = 0
    containers: int = 0


_allowance: ContextVar[Allowance | None] = ContextVar("allowance", default=None)
_thread = threading.local()


def begin_request(size: int, most_values: int = MAX_VALUES) -> None:
    """Tell the rest of this task how large its request's body is."""
    _allowance.set(Allowance(most_values) if size > LARGE_BYTES else None)


def allowance() -> Allowance | None:
    """None unless the request is large."""
    return _allowance.get()


def begin_turn() -> None:
    """For a thread that works on large bodies."""
    _thread.turn_began = time.perf_counter()


def give_way() -> None:
    """Call this after a call into C that may have been long. Only such a thread pauses.

    A small request needs the GIL several times, and would otherwise wait out one long call for each.
    """
    if time.perf_counter() - getattr(_thread, "turn_began", math.inf) > _TURN_SECONDS:
        time.sleep(_PAUSE_SECONDS)
        begin_turn()
