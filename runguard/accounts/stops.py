"""The apps and sessions that someone has stopped, in memory, so that a decision never waits for the database."""


class Stops:
    def __init__(self) -> None:
        self._stopped: set[tuple[str, str | None]] = set()  # an app's uid, and a session's id or None for all

    def covers(self, app_uid: str, session_id: str) -> bool:
        stopped = self._stopped
        return bool(stopped) and ((app_uid, None) in stopped or (app_uid, session_id) in stopped)
