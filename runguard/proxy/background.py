"""A `background` response reports its usage only when it is retrieved, so its worst case stays held until then."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runguard.accounts.key_cache import App
from runguard.common.ids import scoped_key
from runguard.guard import tombstones
from runguard.guard.counters import hold_name
from runguard.guard.request import Renewal, Request
from runguard.guard.service import Guard
from runguard.proxy.pending_charges import HoldNote, OpenHold, PendingCharge
from runguard.state.base import Change, Commit, Mark, Query, StoreUnavailableError
from runguard.wire import Usage

_KEPT_SECONDS = 30 * 86_400  # as long as OpenAI stores a response
_HELD_SECONDS = 86_400  # then an estimate is charged, which a later retrieval corrects

log = logging.getLogger(__name__)


class Deferred(NamedTuple):
    """A response that the provider works on, with what it may still cost."""

    response_id: str
    worst_case: Decimal
    estimate_usd: Decimal


def defer(
    guard: Guard, request: Request, charged: Usage, deferred: Deferred
) -> Callable[[Request], Awaitable[None]]:
    """Make the request that charges `charged` hold the rest. Call the result once that is recorded."""
    key, estimate = key_of(request.app, deferred.response_id), deferred.estimate_usd
    note = HoldNote(request.app.uid, charged.model, estimate, key).text()
    request.renewal, request.hold_note = Renewal(deferred.worst_case, _HELD_SECONDS), lambda *_: note
    name = hold_name(request.session_key, request.id)
    hold = OpenHold(name, guard.clock() + _HELD_SECONDS, charged.model, estimate)
    return partial(_remember, guard, key, replace(charged, details=None), hold)


async def _remember(guard: Guard, key: str, charged: Usage, hold: OpenHold, request: Request) -> None:
    """A store that fails raises nothing."""
    app, run_id = request.app, request.step.run_id
    pending = PendingCharge(
        request.session_id,
        request.is_detached,
        run_id,
        charged,
        request.customer_id,
        request.admitted_at,
        hold,
        request.key_id,
    )
    try:
        read = partial(guard.stores.read, app.account_id, may_fall_back=True)
        if erased := await tombstones.over(read, request, guard.clock()):
            pending = pending.without_ids(keep_customer=erased == "session")
        if erased != "app":
            await store_pending_charges(guard, app, {key: pending})
    except StoreUnavailableError:
        log.error("A background response will be charged an estimate: no store is available.")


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
