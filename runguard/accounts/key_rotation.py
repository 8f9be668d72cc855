"""Moves every stored secret to the first secret key, so that the older keys can be dropped."""

import logging

from runguard.accounts.queries import mark_changed
from runguard.db.database import Connection, Database
from runguard.db.resealing import count_sealed, reseal
from runguard.keyring import Keyring

log = logging.getLogger(__name__)


async def rotate_secrets(database: Database, keyring: Keyring) -> None:
    older = keyring.key_ids()[1:]
    if not older or not (await database.read(count_sealed, older)).total():
        return
    if count := await database.write(_reseal, keyring, older):
        log.info("Stored secrets are now encrypted with the first secret key.", extra={"secrets": count})


def _reseal(connection: Connection, keyring: Keyring, older: list[str]) -> int:
    mark_changed(connection)  # the listing holds the policies' URLs
    return reseal(connection, keyring, older).total()
