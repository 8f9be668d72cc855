"""Encrypts stored secrets again. It covers every table that has the columns `key_id` and `sealed`."""

import contextlib
from collections import Counter

from cryptography.fernet import InvalidToken
from sqlalchemy import Connection, Table, func, select, update

from runguard.db.tables import metadata
from runguard.keyring import Keyring, Sealed


def count_sealed(connection: Connection, key_ids: list[str] | None = None) -> Counter[str]:
    """By table: all secrets, or those that one of `key_ids` sealed."""
    counts: Counter[str] = Counter()
    for table in _tables():
        query = select(func.count()).select_from(table)
        query = query if key_ids is None else query.where(table.c.key_id.in_(key_ids))
        counts[table.name] = connection.execute(query).scalar_one()
    return counts


def reseal(connection: Connection, keyring: Keyring, key_ids: list[str]) -> Counter[str]:
    """Seal with the first key what one of `key_ids` sealed. Returns how many secrets that was, by table."""
    resealed: Counter[str] = Counter()
    for table in _tables():
        for row in connection.execute(select(table).where(table.c.key_id.in_(key_ids))).mappings().all():
            with contextlib.suppress(InvalidToken):  # whatever uses it will say so
                key_id, token = keyring.seal(keyring.open(Sealed(row["key_id"], row["sealed"]), object))
                is_row = [column == row[column] for column in (*table.primary_key, table.c.sealed)]
                statement = update(table).where(*is_row).values(key_id=key_id, sealed=token)
                resealed[table.name] += connection.execute(statement).rowcount
    return resealed


def _tables() -> list[Table]:
    return [table for table in metadata.sorted_tables if "key_id" in table.c and "sealed" in table.c]
