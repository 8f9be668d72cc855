"""Keeps the prices current. One server fetches the list each day, and all of them read it from the database."""

import hashlib
import logging
import re
import zlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import genai_prices
from sqlalchemy import Column, Connection, Integer, LargeBinary, Row, Table, Text, select, update

from runguard.checks.budget.fetched_prices import BadPricesError, read_price_list
from runguard.checks.budget.price_list import PriceList, put_in_force
from runguard.common.bodies.off_loop import off_loop
from runguard.common.egress import Egress, ProxyError
from runguard.common.times import utc
from runguard.db.database import Database, upsert
from runguard.db.tables import UtcDateTime, metadata

MOST_BYTES = 16 << 20
_DAY, _RETRY_SECONDS = 86_400, 3600
_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=15)

log = logging.getLogger(__name__)

price_lists = Table(
    "price_lists",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row
    Column("tried_at", UtcDateTime, nullable=False),
    Column("problem", Text),  # of the latest attempt
    # The last good list.
    Column("fetched_at", UtcDateTime),
    Column("bundled_version", Text),  # of the genai-prices that the fetching server had
    Column("digest", Text),
    Column("zipped", LargeBinary),
)


class PriceStatus(NamedTuple):
    fetched_at: datetime | None  # None while the bundled list is in force
    bundled_version: str
    installed_at: datetime  # the bundled list has no date, but is at least this old
    is_refreshed: bool
    problem: str | None


class PriceRefresh:
    def __init__(
        self, database: Database, egress: Egress, url: str | None, clock: Callable[[], float]
    ) -> None:
        self._database = database
        self._egress = egress
        self._url = url
        self._clock = clock
        self._started_at = utc(clock())
        self._digest: str | None = None  # of the stored list that was read last
        self._is_in_force = False
        installed_at = utc(Path(genai_prices.__file__).stat().st_mtime)
        self.status = PriceStatus(None, genai_prices.__version__, installed_at, url is not None, None)

    async def run(self) -> None:
        """Follow the stored list, and fetch a new one if that is due and no other server is at it."""
        stored = await self.follow()
        if self._url is None or not self._is_due(stored):
            return
        if await self._database.write(_claim, stored.tried_at if stored else None, self._clock()):
            await self._refresh(self._url)
            await self.follow()

    async def follow(self) -> Row[Any] | None:
        if (stored := await self._database.read(_read_status)) is None:
            return None
        # After an upgrade, the bundled list may be the newer one.
        if stored.digest != self._digest and _numbers(stored.bundled_version) >= _numbers(
            self.status.bundled_version
        ):
            zipped = await self._database.read(_read_list)
            try:
                put_in_force(await off_loop(_unzip_and_read, zipped, self._clock()))
                self._is_in_force = True
            except BadPricesError as error:
                log.warning("The stored prices are not used: %s.", error)
            self._digest = stored.digest
        fetched_at = stored.fetched_at if self._is_in_force else None
        self.status = self.status._replace(
            fetched_at=fetched_at, problem=stored.problem if self._url else None
        )
        return stored

    def _is_due(self, stored: Row[Any] | None) -> bool:
        """A start fetches too, since it may follow an upgrade or a change of the URL."""
        if stored is None or stored.tried_at < self._started_at:
            return True
        has_succeeded = stored.fetched_at is not None and stored.fetched_at >= stored.tried_at
        return bool(
            abs(self._clock() - stored.tried_at.timestamp()) >= (_DAY if has_succeeded else _RETRY_SECONDS)
        )

    async def _refresh(self, url: str) -> None:
        try:
            body = await self._fetch(url)
            prices = await off_loop(read_price_list, body, self._clock())
        except BadPricesError as error:
            log.warning("The prices were not refreshed from RUNGUARD_PRICES_URL: %s.", error)
            await self._database.write(_store, problem=str(error))
            return
        zipped, digest = await off_loop(_pack, body)
        await self._database.write(
            _store,
            problem=None,
            fetched_at=utc(self._clock()),
            bundled_version=self.status.bundled_version,
            digest=digest,
            zipped=zipped,
        )
        put_in_force(prices)
        self._digest, self._is_in_force = digest, True

    async def _fetch(self, url: str) -> bytes:
        """No error names the URL, which may hold a password."""
        session, body = self._egress.session(trusted=True), bytearray()
        try:
            async with session.get(url, allow_redirects=False, timeout=_TIMEOUT) as response:
                if response.status != 200:
                    raise BadPricesError(f"the answer had the status {response.status}")
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MOST_BYTES:
                        raise BadPricesError(f"the list is larger than {MOST_BYTES >> 20} MiB")
        except ProxyError as error:
            raise BadPricesError(f"no answer came. {error.problem.removesuffix('.')}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise BadPricesError(f"no answer came ({type(error).__name__})") from None
        return bytes(body)


def _pack(body: bytes) -> tuple[bytes, str]:
    return zlib.compress(body), hashlib.sha256(body).hexdigest()


def _unzip_and_read(zipped: bytes, now: float) -> PriceList:
    return read_price_list(zlib.decompress(zipped), now)


def _numbers(version: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version or "")[:3]]


def _read_status(connection: Connection) -> Row[Any] | None:
    return connection.execute(select(*(c for c in price_lists.c if c is not price_lists.c.zipped))).first()


def _read_list(connection: Connection) -> bytes:
    return bytes(connection.execute(select(price_lists.c.zipped)).scalar_one())


def _claim(connection: Connection, last_tried_at: datetime | None, now: float) -> bool:
    """Of the servers that saw the same attempt, one gets to make the next."""
    claim = (
        upsert(connection, price_lists)
        .values(id=1, tried_at=utc(now))
        .on_conflict_do_update(
            index_elements=["id"], set_={"tried_at": utc(now)}, where=price_lists.c.tried_at == last_tried_at
        )
    )
    return connection.execute(claim.returning(price_lists.c.id)).first() is not None


def _store(connection: Connection, /, **values: Any) -> None:
    connection.execute(update(price_lists).values(values))
