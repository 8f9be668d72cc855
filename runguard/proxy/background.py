"""A `background` response reports its usage only when it is retrieved, so the rest of its price is charged then."""

import contextlib
import logging
from collections.abc import Mapping
from functools import partial

import msgspec
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.common.ids import scoped_key
from runguard.guard import tombstones
from runguard.guard.request import Request
from runguard.guard.service import Guard
from runguard.state.base import Change, Commit, Mark, Query, StoreUnavailableError
from runguard.wire import Usage

_KEPT_SECONDS = 30 * 86_400  # as long as OpenAI stores a response

log = logging.getLogger(__name__)


class PendingCharge(msgspec.Struct):
    """Who started a response, and what they have been charged for it so far."""

    session_id: str
    is_detached: bool
    run_id: str | None
    charged: Usage
    customer_id: str | None = None
    admitted_at: float | None = None

    def without_ids(self, keep_customer: bool) -> "PendingCharge":
        """For an erased session. The app is still charged when the response is retrieved."""
        return PendingCharge("", True, None, self.charged, self.customer_id if keep_customer else None)


async def remember(guard: Guard, response_id: str, charged: Usage, request: Request) -> None:
    """`request` is the one that charged `charged`. A store that fails raises nothing."""
    app, run_id, charged = request.app, request.step.run_id, replace(charged, details=None)
    pending = PendingCharge(
        request.session_id, request.is_detached, run_id, charged, request.customer_id, request.admitted_at
    )
    try:
        read = partial(guard.stores.read, app.account_id, may_fall_back=True)
        if erased := await tombstones.over(read, request, guard.clock()):
            pending = pending.without_ids(keep_customer=erased == "session")
        if erased != "app":
            await store_pending_charges(guard, app, {key_of(app, response_id): pending})
    except StoreUnavailableError:
        log.error("A background response will be charged only its input: no store is available.")


async def find(guard: Guard, app: App, key: str) -> PendingCharge | None:
    """None if nothing is owed. While no store is available, the charge waits for a later retrieval."""
    try:
        values = await guard.stores.read(app.account_id, Query(guard.clock(), [key]), may_fall_back=True)
    except StoreUnavailableError:
        return None
    return read_pending_charge(values.marks[0])


async def forget(guard: Guard, key: str, request: Request) -> None:
    """`request` is the one that charged the rest."""
    with contextlib.suppress(StoreUnavailableError):
        await store_pending_charges(guard, request.app, {key: None})


async def store_pending_charges(guard: Guard, app: App, charges: Mapping[str, PendingCharge | None]) -> None:
    """By their keys. None deletes one."""
    now = guard.clock()
    marks = {
        key: Mark(now + _KEPT_SECONDS, "" if pending is None else msgspec.json.encode(pending).decode())
        for key, pending in charges.items()
    }
    await guard.stores.commit(app.account_id, Commit(Query(now), change=Change(now, marks=marks)), True)


def read_pending_charge(mark: Mark | None) -> PendingCharge | None:
    try:
        return None if mark is None else msgspec.json.decode(mark.value, type=PendingCharge)
    except (msgspec.DecodeError, UnicodeError):
        return None


def pending_charges_of(app_uid: str) -> str:
    """How the keys of an app's pending charges begin."""
    return f"{app_uid}-debt"


def key_of(app: App, response_id: str) -> str:
    name = f"background:{response_id.lower()}"  # routes are read in lower case
    return scoped_key(pending_charges_of(app.uid), name)
