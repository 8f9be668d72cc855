"""The state store's tombstones, which a request that outlasts an erasure finds before it stores anything."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from runguard.guard.request import Request
from runguard.store.erasure import tombstones
from runguard.store.state.base import Records

_AT_A_TIME = 500

Erased = Literal["app", "customer", "session"]


class Tombstones:
    def __init__(self, records: Records) -> None:
        self._records = records

    async def place(self, names: Sequence[str], now: float) -> None:
        for start in range(0, len(names), _AT_A_TIME):
            await asyncio.gather(
                *(
                    self._records.put(name, repr(now).encode(), tombstones.KEPT_SECONDS)
                    for name in names[start : start + _AT_A_TIME]
                )
            )

    async def over(self, request: Request) -> Erased | None:
        """The most that has been erased of this request's since it was admitted."""
        if (admitted_at := request.admitted_at) is None:
            return None
        names = tombstones.covering(request.app.uid, request.session_id, request.customer_id)
        app, session, *customer = await asyncio.gather(*map(self._records.get, names))
        if app:
            return "app"
        if customer and _is_since(customer[0], admitted_at):
            return "customer"
        return "session" if _is_since(session, admitted_at) else None


def _is_since(placed_at: bytes | None, moment: float) -> bool:
    try:
        return placed_at is not None and float(placed_at) >= moment
    except ValueError:  # damaged
        return True
