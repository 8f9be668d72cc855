"""Resolves login cookies to keys and people. While the database is down, recently seen logins can still view pages."""

import asyncio
from typing import TYPE_CHECKING

from cachetools import TTLCache

from runguard.accounts.logins import Login, find_login
from runguard.accounts.people import Person, terms_of
from runguard.accounts.queries import hash_key
from runguard.common.times import utc
from runguard.db.database import DatabaseUnavailableError
from runguard.services import Services

if TYPE_CHECKING:
    from runguard.accounts.identity_provider import IdentityProvider

_LOOKUP_SECONDS = 3
_REMEMBERED_SECONDS = 3600  # short, since the login may have been ended on another server
_MOST_REMEMBERED = 1000


class Logins:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._terms = terms_of(services.settings)
        # By the hash of the token.
        self._seen: TTLCache[str, Login] = TTLCache(_MOST_REMEMBERED, _REMEMBERED_SECONDS, services.clock)
        self.provider: IdentityProvider | None = None
        if services.settings.oidc_issuer is not None:  # other servers are spared loading Authlib
            from runguard.accounts import identity_provider

            self.provider = identity_provider.IdentityProvider(services.settings)

    async def look_up(self, token: str) -> str | Person | None:
        """Return the id of the login's key, or its person. Raises DatabaseUnavailableError."""
        database, now = self._services.database, self._services.clock()
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                login = await database.read(find_login, token, self._terms, now)
        except TimeoutError:
            raise DatabaseUnavailableError(f"{database.name} does not answer.") from None
        self.forget(token)
        if login is None:
            return None
        self._seen[hash_key(token)] = login
        return login.holder

    def recall(self, token: str) -> str | Person | None:
        login = self._seen.get(hash_key(token))
        return login.holder if login and login.expires_at > utc(self._services.clock()) else None

    def forget(self, token: str) -> None:
        self._seen.pop(hash_key(token), None)
