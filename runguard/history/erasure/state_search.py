"""What the stores hold of an app's sessions and customers, for an erasure."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from runguard.accounts.key_cache import App
from runguard.checks.spiral.repeats.streaks import Streak
from runguard.common.ids import scoped_key
from runguard.engine.customers import served_by
from runguard.engine.session import Session
from runguard.guard.receipts import Receipt, read_receipt
from runguard.guard.request import receipts_of
from runguard.guard.stored_session import read_checkpoint, read_head
from runguard.guard.tasks import streaks_in, tasks_of
from runguard.observing.traces import read_trace, traces_of
from runguard.proxy.background import pending_charges_of, read_pending_charge
from runguard.proxy.links import links_of, offers_in
from runguard.proxy.pending_charges import PendingCharge
from runguard.state.base import Mark, Query, Record
from runguard.state.failover import Stores

_ANY_TIME = 0  # so that what has expired, and is still stored, is found too
_READ_AT_A_TIME = 100


@dataclass
class ErasableState:
    """Each by its key."""

    sessions: dict[str, list[str]] = field(default_factory=dict)  # with the tags of their customers
    receipts: dict[str, Receipt | None] = field(default_factory=dict)
    links: dict[str, set[str]] = field(default_factory=dict)  # with the keys of their sessions
    traces: dict[str, set[str]] = field(default_factory=dict)  # with their sessions' keys and customers' tags
    tasks: dict[str, list[Streak]] = field(default_factory=dict)
    pending_charges: dict[str, PendingCharge] = field(default_factory=dict)

    def add_session(self, key: str, copy: Session | None) -> None:
        """Each store may have its own copy."""
        tags = [*self.sessions.get(key, ()), *(served_by(copy) if copy else ())]
        self.sessions[key] = [*dict.fromkeys(tags)]


async def search(stores: Stores, app: App) -> ErasableState:
    """Sync first, because marks are read from the database."""
    found, sessions = ErasableState(), f"{app.uid}:"
    async for key, mark in _marks(stores, app, sessions):
        if (checkpoint := read_checkpoint(mark)) is not None:
            found.add_session(key, checkpoint.session)
    async for key, record in _records(stores, app, sessions):
        found.add_session(key, read_head(record.value))
    async for key, record in _records(stores, app, receipts_of(app.uid)):
        found.receipts[key] = read_receipt(record)
    async for key, record in _records(stores, app, links_of(app.uid), with_logs=True):
        sessions_named = {scoped_key(app.uid, offer.session_id) for offer in offers_in(record)}
        found.links.setdefault(key, set()).update(sessions_named)
    async for key, record in _records(stores, app, traces_of(app.uid)):
        trace = read_trace(record)
        owners = (scoped_key(app.uid, trace.session_id), trace.customer) if trace else ()
        found.traces.setdefault(key, set()).update(filter(None, owners))
    async for key, record in _records(stores, app, tasks_of(app.uid)):
        found.tasks.setdefault(key, []).extend(streaks_in(record))
    async for key, mark in _marks(stores, app, pending_charges_of(app.uid)):
        if (pending := read_pending_charge(mark)) is not None:
            found.pending_charges[key] = pending
    return found


async def _records(
    stores: Stores, app: App, prefix: str, with_logs: bool = False
) -> AsyncIterator[tuple[str, Record]]:
    for store in dict.fromkeys((stores.usual, stores.sql)):
        async for keys in store.scan(app.account_id, prefix):
            for start in range(0, len(keys), _READ_AT_A_TIME):
                query = Query(_ANY_TIME, keys[start : start + _READ_AT_A_TIME], with_logs=with_logs)
                values = await (stores if store is stores.usual else store).read(app.account_id, query)
                for key, record in zip(query.keys, values.records, strict=True):
                    if record is not None:
                        yield key, record


async def _marks(stores: Stores, app: App, prefix: str) -> AsyncIterator[tuple[str, Mark]]:
    async for keys in stores.sql.scan_marks(app.account_id, prefix):
        values = await stores.sql.read(app.account_id, Query(_ANY_TIME, keys))
        for key, mark in zip(keys, values.marks, strict=True):
            if mark is not None:
                yield key, mark
