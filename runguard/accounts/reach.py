"""What a key can see and change: a whole account, or one of its apps.

Whatever looks up apps, keys, trips, spend or audit entries for a caller takes a Reach, and never an account's id.
So no route has to remember the limit, and what lies outside it looks absent.
"""

from typing import NamedTuple, Protocol

from sqlalchemy import ColumnElement, Table


class AppNames(Protocol):
    uid: str
    app_id: str


class Reach(NamedTuple):
    account_id: int
    app: AppNames | None = None  # None: all of the account's apps

    def covers(self, account_id: int, app_uid: str) -> bool:
        return account_id == self.account_id and (self.app is None or self.app.uid == app_uid)

    def rows_of(self, table: Table) -> ColumnElement[bool]:
        in_account = table.c.account_id == self.account_id
        if self.app is None:
            return in_account
        # The audit log outlives an app, and only the uid tells it from a later one of the same name.
        if "app_uid" in table.c:
            return in_account & (table.c.app_uid == self.app.uid)
        return in_account & (table.c.app_id == self.app.app_id)
