"""Whose a login cookie is. While the database is down, the logins that this server saw lately can still look."""

import asyncio

from runguard.runtime.services import Services
from runguard.store.accounts import hash_key
from runguard.store.database import DatabaseUnavailableError
from runguard.store.logins import key_of_login

_LOOKUP_SECONDS = 3
_REMEMBERED_SECONDS = 3600  # short, since it may have ended on another server after it was last seen here
_MOST_REMEMBERED = 1000


class Logins:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._seen: dict[str, tuple[str, float]] = {}  # by the token's hash: its key's id, and when

    async def look_up(self, token: str) -> str | None:
        """The id of its key. Raises DatabaseUnavailableError."""
        database, now = self._services.database, self._services.clock()
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                key_id = await database.read(key_of_login, token, now)
        except TimeoutError:
            raise DatabaseUnavailableError(f"{database.name} does not answer.") from None
        self.forget(token)
        if key_id is not None:
            if len(self._seen) >= _MOST_REMEMBERED:
                del self._seen[next(iter(self._seen))]
            self._seen[hash_key(token)] = key_id, now
        return key_id

    def recall(self, token: str) -> str | None:
        key_id, seen_at = self._seen.get(hash_key(token), (None, 0))
        return key_id if self._services.clock() - seen_at < _REMEMBERED_SECONDS else None

    def forget(self, token: str) -> None:
        self._seen.pop(hash_key(token), None)
