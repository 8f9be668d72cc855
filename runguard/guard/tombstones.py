"""The ledger's tombstones, which a request that outlasts an erasure finds before it stores anything."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

from runguard.guard.request import Request
from runguard.guard.tombstone_names import KEPT_SECONDS, covering
from runguard.state.base import Mark, Query, Values

Erased = Literal["app", "customer", "session"]


def placed(names: Iterable[str], now: float) -> dict[str, Mark]:
    return dict.fromkeys(names, Mark(now + KEPT_SECONDS, "erased"))


async def over(read: Callable[[Query], Awaitable[Values]], request: Request, now: float) -> Erased | None:
    """The widest of the request's app, customer and session that has been erased since it was admitted."""
    if (admitted_at := request.admitted_at) is None:
        return None
    names = covering(request.app.uid, request.session_id, request.customer_id)
    app, *others = (await read(Query(now, names))).marks
    session, *customer = (mark and mark.expires - KEPT_SECONDS >= admitted_at for mark in others)
    return "app" if app else "customer" if any(customer) else "session" if session else None
