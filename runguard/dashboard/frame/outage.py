"""Tracks which store is down while a page is served, and words the error."""

from typing import Literal, NamedTuple

from runguard.db.database import DatabaseUnavailableError, DatabaseUnwritableError
from runguard.services import Services

DatabaseState = Literal["ok", "unwritable", "down"]


class Outage(NamedTuple):
    """False while both stores work. During any outage, the latest trips, runs and spend may be missing."""

    state_is_down: bool = False
    database: DatabaseState = "ok"

    def __bool__(self) -> bool:
        return self.state_is_down or self.database != "ok"

    def after(self, error: BaseException, code: str) -> "Outage":
        """Return this outage updated from a failed request. `code` is the API error's code."""
        if code == "store_unavailable":
            return self._replace(state_is_down=True)
        if code == "database_unavailable" and isinstance(error, DatabaseUnavailableError):
            return self._replace(database=state_of_database(error))
        return self

    def title(self, code: str) -> str:
        if code == "busy":
            return "The session is busy"
        if code == "store_unavailable":
            return "The session store is not answering"
        return f"The database {'takes no changes' if self.database == 'unwritable' else 'is not answering'}"


def state_of_database(fault: DatabaseUnavailableError | None) -> DatabaseState:
    return "ok" if fault is None else "unwritable" if isinstance(fault, DatabaseUnwritableError) else "down"


async def check_database(services: Services) -> None:
    """A known fault is left to the background probe, so that no page waits for it again."""
    if services.database.fault is None:
        await services.database.probe()
