"""The apps and sessions that someone has stopped, in memory, so that a decision never waits for the database."""

from collections.abc import Iterable

from runguard.accounts.queries import StopRow


class Stops:
    def __init__(self) -> None:
        self._by_app: dict[str, dict[str | None, StopRow]] = {}  # then by session, or None for all of them

    def replace(self, rows: Iterable[StopRow]) -> None:
        self._by_app = {}
        for row in rows:
            self._by_app.setdefault(row.app_uid, {})[row.session_id] = row

    def covers(self, app_uid: str, session_id: str) -> bool:
        """Whether the session is stopped, by itself or with its app."""
        stopped = self._by_app.get(app_uid)
        return stopped is not None and (None in stopped or session_id in stopped)

    def has_any(self, app_uid: str) -> bool:
        return app_uid in self._by_app

    def find(self, app_uid: str, session_id: str | None = None) -> StopRow | None:
        """The session's own stop, or with no session the app's."""
        return self._by_app.get(app_uid, {}).get(session_id)

    def of(self, app_uid: str) -> list[StopRow]:
        return list(self._by_app.get(app_uid, {}).values())
