"""Charges an estimate for each forwarded request that nobody has settled, as when its server was killed."""

import logging

from runguard.accounts.key_cache import KeyCache
from runguard.guard.service import Guard
from runguard.proxy import background
from runguard.proxy.pending_charges import OpenHold, PendingCharge, estimated_charge, read_note
from runguard.state.base import NOTED_HOLD_GRACE_SECONDS, Change, Commit, Hold, Query

log = logging.getLogger(__name__)


async def charge_lapsed_holds(guard: Guard, keys: KeyCache, now: float) -> None:
    if not keys.is_loaded:
        return
    for account, hold in await guard.stores.sql.noted_holds(now + NOTED_HOLD_GRACE_SECONDS):
        await _charge(guard, keys, hold)
        # Also where nothing could be charged, so that it is not found again.
        await guard.stores.commit(account, Commit(Query(now), change=Change(now, releases=[hold.id])))


async def _charge(guard: Guard, keys: KeyCache, hold: Hold) -> None:
    if (note := read_note(hold.note)) is None:
        log.error("A hold's note is unreadable, so its request is not charged.")
        return
    if (app := keys.app_with_uid(note.app_uid)) is None:
        return
    pending = note.owed_by
    if isinstance(pending, str):
        pending = await background.find(guard, app, pending) or PendingCharge("", True, None)
    lapsed = OpenHold(hold.id, hold.expires - NOTED_HOLD_GRACE_SECONDS, note.model, note.estimate_usd)
    await guard.record(estimated_charge(pending.payer(app), lapsed))
