"""Copies of what is in the database, for a server that starts while the database is down."""

from collections.abc import Callable

from runguard.state.base import Commit, Query, Store, Write

NO_ACCOUNT = 0
_KEPT_SECONDS = 30 * 86_400  # running servers renew them


class Copies:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock

    async def get(self, name: str) -> bytes | None:
        (record,) = (await self._store.read(NO_ACCOUNT, Query(self._clock(), [name]))).records
        return None if record is None else record.value

    async def put(self, values: dict[str, bytes]) -> None:
        writes = [Write("1", value, _KEPT_SECONDS, replaces=True) for value in values.values()]
        await self._store.commit(NO_ACCOUNT, Commit(Query(self._clock(), list(values)), writes=writes))
