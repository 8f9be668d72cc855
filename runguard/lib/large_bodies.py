"""Whether the current request has a large body, and how many JSON values that may still build."""

from contextvars import ContextVar
from dataclasses import dataclass

LARGE_BYTES = 128 << 10
MAX_VALUES = 1_000_000  # each takes far more memory than its text
SLICE = 1 << 16  # bytes or characters for one call into C


@dataclass(slots=True)
class Allowance:
    """JSON inside a body's strings counts too, once it is read."""

    limit: int = MAX_VALUES
    used: int = 0


_allowance: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def begin_request(size: int, most_values: int = MAX_VALUES) -> None:
    """Tell the rest of this task how large its request's body is."""
    _allowance.set(Allowance(most_values) if size > LARGE_BYTES else None)


def allowance() -> Allowance | None:
    """None unless the request is large."""
    return _allowance.get()
