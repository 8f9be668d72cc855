"""Finds a stored name that was typed in another letter case, or with stray spaces."""

import re

from sqlalchemy import ColumnElement, Connection, func, select

from runguard.common.typed import fold

_BEYOND_ASCII = re.compile(r"[^!-~]+")


def spellings(
    connection: Connection, column: ColumnElement[str], typed: str, *scope: ColumnElement[bool]
) -> list[str]:
    """All that the column holds of this name, in order."""
    # Which other letters a database can put in lower case depends on its locale, so it compares only ASCII.
    plain = _BEYOND_ASCII.sub("%", re.sub(r"[/%_]", r"/\g<0>", typed.strip())).lower()
    similar = select(column).distinct().where(*scope, func.lower(func.trim(column)).like(plain, escape="/"))
    wanted = fold(typed)
    return sorted(name for name in connection.scalars(similar) if fold(name) == wanted)


def spelling(
    connection: Connection, column: ColumnElement[str], typed: str, *scope: ColumnElement[bool]
) -> str:
    """The name as it was typed if the column holds that, which is quick to tell, or else as it is held."""
    if connection.scalar(select(column).where(*scope, column == typed).limit(1)) is not None:
        return typed
    return next(iter(spellings(connection, column, typed, *scope)), typed)
