"""Redis keeps no list of an app's keys, which would cost every request a write, so they are found with SCAN."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence

from runguard.store.state.base import Found, Kind, ledger_key
from runguard.store.state.redis.shards import PREFIXES, place
from runguard.store.state.redis.topology import Router

_AT_A_TIME = 500
_NAME = re.compile(r"rg:\{(\d\d)\}:(\w+):(.*)", re.DOTALL)
_KINDS: dict[str, Kind] = {"s": "session", "r": "receipt", "record": "record"}


class RedisErasing:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def scan(self, app_uid: str) -> AsyncIterator[Found]:
        async for names in self._names(app_uid):
            for found in await asyncio.gather(*(self._read(name) for name in names if name[2] in _KINDS)):
                if found is not None:
                    yield found

    async def delete(self, found: Sequence[Found]) -> None:
        for start in range(0, len(found), _AT_A_TIME):
            await asyncio.gather(*map(self._delete, found[start : start + _AT_A_TIME]))

    async def delete_ledger(self, app_uid: str, customer_id: str) -> None:
        shard, prefix = place(app_uid)
        ledger = f"{prefix}l:{ledger_key(app_uid, customer_id)}"
        await self._router.call(shard, ("DEL", ledger, f"{ledger}:holds"))

    async def delete_app(self, app_uid: str) -> None:
        async for names in self._names(app_uid):
            await asyncio.gather(*(self._router.call(int(name[1]), ("UNLINK", name[0])) for name in names))

    async def scrub(self, whatever_its_size: bool = False) -> None:
        """Redis's own files are its operator's to rewrite."""

    async def _names(self, app_uid: str) -> AsyncIterator[list[re.Match[str]]]:
        async for keys in self._router.scan(f"rg:*:{app_uid}*"):
            yield [name for key in keys if (name := _NAME.fullmatch(key.decode(errors="replace")))]

    async def _read(self, name: re.Match[str]) -> Found | None:
        kind = _KINDS[name[2]]
        command = ("HGET", name[0], "h") if kind == "session" else ("GET", name[0])
        value = await self._router.call(int(name[1]), command)
        return None if value is None else Found(kind, name[3], value, name[1])

    async def _delete(self, found: Found) -> None:
        shard = int(found.place)
        parts = {"session": ("s", "t"), "receipt": ("r",), "record": ("record",)}[found.kind]
        await self._router.call(shard, ("DEL", *(f"{PREFIXES[shard]}{part}:{found.key}" for part in parts)))
