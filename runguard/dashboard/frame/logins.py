"""Resolves login cookies to keys. While the database is down, recently seen logins can still view pages."""

import asyncio

from cachetools import TTLCache

from runguard.accounts.logins import key_of_login
from runguard.accounts.queries import hash_key
from runguard.db.database import DatabaseUnavailableError
from runguard.services import Services

_LOOKUP_SECONDS = 3
_REMEMBERED_SECONDS = 3600  # short, since the login may have been ended on another server
_MOST_REMEMBERED = 1000


class Logins:
    def __init__(self, services: Services) -> None:
        self._services = services
        # Key ids, by the hash of the token.
        self._seen: TTLCache[str, str] = TTLCache(_MOST_REMEMBERED, _REMEMBERED_SECONDS, services.clock)

    async def look_up(self, token: str) -> str | None:
        """Return the id of the login's key. Raises DatabaseUnavailableError."""
        database, now = self._services.database, self._services.clock()
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                key_id = await database.read(key_of_login, token, now)
        except TimeoutError:
            raise DatabaseUnavailableError(f"{database.name} does not answer.") from None
        self.forget(token)
        if key_id is not None:
            self._seen[hash_key(token)] = key_id
        return key_id

    def recall(self, token: str) -> str | None:
        return self._seen.get(hash_key(token))

    def forget(self, token: str) -> None:
        self._seen.pop(hash_key(token), None)
