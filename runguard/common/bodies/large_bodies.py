"""Whether the current request has a large body, and how many JSON values that may still build."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

LARGE_BYTES = 128 << 10
MAX_VALUES = 1_000_000  # each takes far more memory than its text
MAX_CONTAINERS = 335_000  # non-empty lists and objects; only single-item ones reach this before MAX_VALUES
UNCOUNTED_BYTES = 2 * MAX_CONTAINERS  # a shorter text cannot pass either limit
SLICE = 1 << 16  # bytes or characters for one call into C


@dataclass(slots=True)
class Allowance:
    """How many JSON values a request may build, including JSON parsed from its strings."""

    most_values: int = MAX_VALUES
    values: int = 0
    containers: int = 0


_allowance: ContextVar[Allowance | None] = ContextVar("allowance", default=None)
pause: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)  # set off the event loop


def begin_request(size: int, most_values: int = MAX_VALUES) -> None:
    """Tell the rest of this task how large its request's body is."""
    _allowance.set(Allowance(most_values) if size > LARGE_BYTES else None)


def allowance() -> Allowance | None:
    """None unless the request is large."""
    return _allowance.get()


def release_gil() -> None:
    """Call this after a call into C that may have been long. On the event loop it does nothing.

    A small request needs the GIL several times, and would otherwise wait for one long call each time.
    """
    if pause_if_due := pause.get():
        pause_if_due()
