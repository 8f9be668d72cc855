"""Links, which lead from a digest of an answer to the sessions in which it was given.

A link is a record whose log lists the latest offers, so servers add to it without reading it. It is written in
the commit that saves the session, and holds only digests and the session id that RunGuard has made up.
"""

import contextlib
from collections.abc import Collection, Sequence

import msgspec
from cachetools import LRUCache
from msgspec import Struct

from runguard.accounts.key_cache import App
from runguard.engine.session import SESSION_IDLE_SECONDS
from runguard.state.base import LOG_ENTRIES, Query, Record, StoreUnavailableError, Write, pack
from runguard.state.failover import Stores

RENEWAL_SECONDS = 60
LINK_SECONDS = SESSION_IDLE_SECONDS + RENEWAL_SECONDS
_OFFERS_CACHED = 40_000


class Offer(Struct, array_like=True, gc=False):
    """An answer that one conversation may continue, or a request that it may send again."""

    session_id: str
    number: int  # when it was made, in microseconds
    expires: float
    whole: int  # these are digests: see endings.py
    asked: int
    previous: int
    opening: int
    agent: int
    is_first: bool  # of its session
    is_echo: bool = False  # the answer repeats an example in its prompt
    answer_link: str = ""  # on the copy under a refused request's key, the key of the original
    is_claimed: bool = False  # by a request to this server; only its cache says so


Offers = list[tuple[str, Offer]]  # each with the key of a link

_unpack = msgspec.msgpack.Decoder(Offer).decode


class Links:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._made_here: LRUCache[str, tuple[Offer, ...]] = LRUCache(_OFFERS_CACHED, len)

    def remember(self, offers: Offers) -> None:
        for key, offer in offers:
            self._made_here[key] = (*self._made_here.get(key, ()), offer)[-LOG_ENTRIES:]

    def cached(self, key: str, now: float) -> list[Offer]:
        return [offer for offer in self._made_here.get(key, ()) if offer.expires > now]

    async def read(self, app: App, keys: Sequence[str], now: float) -> list[list[Offer]]:
        """Each key's offers. This server's own are among them even if the store is away or has lost them."""
        found = [self.cached(key, now) for key in keys]
        with contextlib.suppress(StoreUnavailableError):
            records = await self.records(app, Query(now, keys, with_logs=True))
            for offers, record in zip(found, records, strict=True):
                offers += (offer for offer in offers_in(record) if offer.expires > now)
        return [list({(one.session_id, one.number): one for one in offers}.values()) for offers in found]

    async def records(self, app: App, query: Query) -> Sequence[Record | None]:
        may_fall_back = app.policy.general.on_store_failure == "local"
        return (await self._stores.read(app.account_id, query, may_fall_back)).records

    def forget(self, keys: Collection[str]) -> None:
        for key in keys:
            self._made_here.pop(key, None)


def writes_of(offers: Offers) -> dict[str, Write]:
    return {key: Write("link", b"", LINK_SECONDS, log=[pack(offer)]) for key, offer in offers}


def offers_in(record: Record | None) -> list[Offer]:
    try:
        return [_unpack(entry) for entry in record.log] if record else []
    except (msgspec.DecodeError, UnicodeError):
        return []


def links_of(app_uid: str) -> str:
    """How the keys of an app's links begin."""
    return f"{app_uid}-link"
